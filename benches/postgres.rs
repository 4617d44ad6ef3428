//! A PostgreSQL server of its own, with the default settings, so `fsync` is on.

use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::client::Client;
use crate::support::{Result, output, scratch};

pub struct Postgres {
    pub client: Client,
    _cluster: Cluster,
}

struct Cluster {
    data: TempDir,
    /// It refuses to run as root.
    user: Option<u32>,
}

/// Debian keeps the server's programs off the path.
fn program(name: &str) -> PathBuf {
    let installed = glob::glob(&format!("/usr/lib/postgresql/*/bin/{name}")).into_iter().flatten().flatten();
    installed.last().unwrap_or_else(|| Path::new(name).into())
}

impl Cluster {
    fn run(&self, name: &str, arguments: &[&str]) -> Result<()> {
        let mut command = Command::new(program(name));
        command.current_dir(&self.data).args(["-D", "data"]).args(arguments);
        self.user.into_iter().for_each(|user| _ = command.uid(user));
        output(&mut command).map(drop).map_err(|error| format!("{error}. Is the package postgresql installed?").into())
    }
}

impl Postgres {
    pub fn start() -> Result<Self> {
        let data = tempfile::tempdir_in(scratch(""))?;
        let is_root = data.path().metadata()?.uid() == 0;
        let user = is_root.then(|| output(Command::new("id").args(["-u", "postgres"]))).transpose()?;
        let cluster = Cluster { data, user: user.map(|user| user.trim().parse()).transpose()? };
        chown(&cluster.data, cluster.user, None)?;
        cluster.run(
            "initdb",
            &["--username", "bench", "--auth", "trust", "--no-sync", "--no-locale", "--encoding", "UTF8"],
        )?;
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let options = format!("-c listen_addresses=127.0.0.1 -c port={port} -c unix_socket_directories=''");
        cluster.run("pg_ctl", &["start", "--log", "log", "--options", &options])?;
        Ok(Self { client: Client::connect(port)?, _cluster: cluster })
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        _ = self.run("pg_ctl", &["stop", "--mode", "immediate"]);
    }
}
