//! A server that is put under strain, and the figures that say whether it stayed within its bounds.

use std::process::Command;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::server::{Server, status_figure};
use crate::support::{Result, processor_seconds, scratch};
use crate::targets;

const LIMIT_MEGABYTES: f64 = 256.0;
const ALLOWED_BEYOND: f64 = 200.0;
/// A server that gets this far out of bounds is killed, so that the other trials can run.
const FATAL_KILOBYTES: f64 = 3e6;
const FATAL_TIME: Duration = Duration::from_secs(300);

/// A server with two threads and a memory limit of 256 MB, on a folder of its own.
pub struct Trial {
    /// It is first, so that the watchdog ends before the server does.
    _watchdog: Sender<()>,
    pub server: Server,
    folder: TempDir,
}

impl Trial {
    pub fn start() -> Result<Self> {
        Self::in_folder(tempfile::tempdir_in(scratch(""))?)
    }

    fn in_folder(folder: TempDir) -> Result<Self> {
        let limit = format!("{LIMIT_MEGABYTES}MB");
        let server = Server::start(folder.path(), folder.path(), &["--memory-limit", &limit])?;
        Ok(Self { _watchdog: watch(server.process_id()), server, folder })
    }

    /// After a `kill -9`.
    pub fn restart(self) -> Result<Self> {
        let Self { _watchdog: watchdog, server, folder } = self;
        drop((watchdog, server));
        Self::in_folder(folder)
    }

    pub fn print_memory(&self, work: &str) -> Result<()> {
        let work = format!("{work}: peak resident MB at a limit of {LIMIT_MEGABYTES}");
        targets::print(&work, &[self.server.peak_megabytes()?], 0.0..=LIMIT_MEGABYTES + ALLOWED_BEYOND);
        Ok(())
    }

    /// Waits for the continuous queries, and fails with the error of one that has failed.
    pub fn flush(&self) -> Result<()> {
        match self.server.run("FLUSH; SELECT max(error) FROM reprise.queries")? {
            error if error.is_empty() => Ok(()),
            error => Err(error.into()),
        }
    }

    /// The seconds from `since` until the server's processor time stands still. It gives up after half a minute.
    pub fn seconds_until_idle(&self, since: Instant) -> Result<f64> {
        const QUIET: Duration = Duration::from_millis(500);
        // The kernel counts in hundredths of a second, and an idle server uses one now and then.
        const NOISE_SECONDS: f64 = 0.025;
        let used = || processor_seconds(self.server.process_id());
        let (mut busy_at, mut used_then) = (Instant::now(), used()?);
        while busy_at.elapsed() < QUIET && since.elapsed().as_secs() < 30 {
            sleep(Duration::from_millis(10));
            if used()? > used_then + NOISE_SECONDS {
                (busy_at, used_then) = (Instant::now(), used()?);
            }
        }
        Ok(busy_at.duration_since(since).as_secs_f64())
    }
}

/// Kills the process if it gets far out of bounds before the sender is dropped.
fn watch(process: u32) -> Sender<()> {
    let ((sender, receiver), started) = (channel(), Instant::now());
    spawn(move || {
        while receiver.recv_timeout(Duration::from_millis(50)) == Err(RecvTimeoutError::Timeout) {
            let is_huge = status_figure(process, "VmRSS:").is_ok_and(|kilobytes| kilobytes > FATAL_KILOBYTES);
            if is_huge || started.elapsed() > FATAL_TIME {
                let reason = if is_huge { "has over 3 GB resident" } else { "has run for five minutes" };
                println!("| The server {reason}, and is killed | | | **missed** |");
                _ = Command::new("kill").args(["-9", &process.to_string()]).status();
                return;
            }
        }
    });
    sender
}

/// `outcome` is that of work which checks its own answer.
pub fn print_outcome(work: &str, outcome: Result<()>) {
    let (shown, is_met) = match outcome.map_err(|error| error.to_string()) {
        Ok(()) => ("the checked answer".into(), true),
        Err(error) => (last_line(&error), error.contains("--memory-limit")),
    };
    let verdict = if is_met { "met" } else { "**missed**" };
    println!("| {work}: outcome | {shown} | the answer, or an error that names the limit | {verdict} |");
}

/// The end of an error, fit for a cell of a table.
pub fn last_line(error: &str) -> String {
    error.lines().last().unwrap_or_default().chars().take(200).collect::<String>().replace('|', "\\|")
}
