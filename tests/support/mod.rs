mod client;
mod server;
mod slt;
mod store;
mod worker;

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

pub use client::Client;
pub use server::Server;
pub use slt::Script;
pub use store::ObjectStore;
pub use worker::Worker;

/// Each strategy, with the cache on and off where it can matter.
pub const CORRELATION_SETTINGS: [&str; 6] = [
    "SET reprise.correlation = eager",
    "SET reprise.correlation = archive_first",
    "SET reprise.correlation = live_first; SET reprise.result_cache = on",
    "SET reprise.correlation = live_first; SET reprise.result_cache = off",
    "SET reprise.correlation = auto; SET reprise.result_cache = on",
    "SET reprise.correlation = auto; SET reprise.result_cache = off",
];

pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The files of the project that match a glob, in order. There is at least one.
pub fn project_files(pattern: &str) -> Vec<PathBuf> {
    let root = glob::Pattern::escape(env!("CARGO_MANIFEST_DIR"));
    let files: Vec<_> = glob::glob(&format!("{root}/{pattern}")).unwrap().map(Result::unwrap).collect();
    assert!(!files.is_empty(), "no file matches {pattern}");
    files
}

pub fn reprise() -> std::process::Command {
    std::process::Command::new(env!("CARGO_BIN_EXE_reprise"))
}

/// The seeds that `SEEDS` names, as in `100..200`, or else `usual`.
pub fn seeds(usual: std::ops::Range<u64>) -> std::ops::Range<u64> {
    let Ok(range) = std::env::var("SEEDS") else { return usual };
    let (first, end) = range.split_once("..").expect("SEEDS is not a range");
    first.parse().unwrap()..end.parse().unwrap()
}

pub fn copy_folder(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_folder(&entry.path(), &target)
        } else {
            _ = std::fs::copy(entry.path(), target).unwrap()
        }
    }
}

/// Runs `reprise sql` on a data folder. Returns its CSV, or else its error.
pub fn sql_on(folder: &Path, flags: &[&str], sql: &str) -> Result<String, String> {
    let output =
        reprise().args(["sql", "--format", "csv", "-c", sql, "--data"]).arg(folder).args(flags).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// Passes bytes both ways between two sockets until one closes. Returns all that have passed so far.
pub fn relay(one: TcpStream, other: TcpStream) -> Arc<Mutex<Vec<u8>>> {
    let passed = Arc::<Mutex<Vec<u8>>>::default();
    for (mut from, mut to) in [(one.try_clone().unwrap(), other.try_clone().unwrap()), (other, one)] {
        let (passed, mut buffer) = (passed.clone(), [0; 8_192]);
        std::thread::spawn(move || {
            while let Ok(length @ 1..) = from.read(&mut buffer)
                && to.write_all(&buffer[..length]).is_ok()
            {
                passed.lock().extend(&buffer[..length]);
            }
            _ = to.shutdown(Shutdown::Both);
        });
    }
    passed
}
