use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use super::{Client, reprise};

/// `reprise serve`, on a folder and a port of its own.
pub struct Server {
    process: Child,
    pub port: u16,
    folder: TempDir,
    arguments: Vec<String>,
}

impl Server {
    pub fn start() -> Self {
        Self::with(&[])
    }

    pub fn with(arguments: &[&str]) -> Self {
        let (folder, arguments) =
            (TempDir::new().unwrap(), Vec::from_iter(arguments.iter().map(|&word| word.to_owned())));
        std::fs::create_dir(folder.path().join("files")).unwrap();
        let (process, port) = spawn(&folder, &arguments);
        Self { process, port, folder, arguments }
    }

    pub fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// Its `--import-dir`.
    pub fn files(&self) -> PathBuf {
        self.folder.path().join("files")
    }

    pub async fn connect(&self) -> Client {
        Client::connect(self.port).await
    }

    pub fn kill(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }

    /// Sends `SIGTERM`, and returns whether the server then ended well.
    pub fn terminate(&mut self) -> bool {
        Command::new("kill").arg(self.process.id().to_string()).status().unwrap();
        self.process.wait().unwrap().success()
    }

    pub fn process_id(&self) -> u32 {
        self.process.id()
    }

    /// As after `kill -9`, unless it has ended already.
    pub fn restart(&mut self) {
        self.kill();
        (self.process, self.port) = spawn(&self.folder, &self.arguments);
    }
}

fn spawn(folder: &TempDir, arguments: &[String]) -> (Child, u16) {
    let mut command = reprise();
    command.args(["serve", "--listen", "127.0.0.1:0", "--data", "data", "--import-dir", "files"]).args(arguments);
    let mut process =
        command.current_dir(folder).env_remove("REPRISE_PASSWORD").stdout(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(process.stdout.take().unwrap()).read_line(&mut line).unwrap();
    let port = line.trim().strip_prefix("listening on 127.0.0.1:").expect("the server did not start");
    (process, port.parse().unwrap())
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
