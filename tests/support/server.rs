use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use super::{Client, reprise};

/// `reprise serve`, on a folder and a port of its own.
pub struct Server {
    process: Child,
    pub port: u16,
    /// That of `--metrics-listen`.
    pub metrics_port: Option<u16>,
    folder: TempDir,
    arguments: Vec<String>,
    environment: Vec<(String, String)>,
}

impl Server {
    pub fn start() -> Self {
        Self::with(&[])
    }

    pub fn with(arguments: &[&str]) -> Self {
        Self::in_folder(TempDir::new().unwrap(), arguments, None)
    }

    /// Its standard error goes to the file `log`, which has all that it can say.
    pub fn with_password(password: &'static str, uses_tls: bool) -> Self {
        let folder = TempDir::new().unwrap();
        let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        std::fs::create_dir(folder.path().join("files")).unwrap();
        std::fs::write(folder.path().join("files/cert.pem"), made.cert.pem()).unwrap();
        std::fs::write(folder.path().join("files/key.pem"), made.signing_key.serialize_pem()).unwrap();
        let tls = ["--tls-cert", "files/cert.pem", "--tls-key", "files/key.pem"];
        Self::in_folder(folder, if uses_tls { &tls } else { &[] }, Some(password))
    }

    /// Its standard error goes to the file `log`.
    pub fn with_environment(arguments: &[&str], environment: &[(&str, &str)]) -> Self {
        Self::launch(TempDir::new().unwrap(), arguments, environment)
    }

    pub fn in_folder(folder: TempDir, arguments: &[&str], password: Option<&str>) -> Self {
        let environment =
            password.map(|password| [("REPRISE_PASSWORD", password), ("REPRISE_LOG", "reprise=trace,pgwire=trace")]);
        Self::launch(folder, arguments, environment.as_ref().map_or(&[], |pairs| pairs))
    }

    pub fn launch(folder: TempDir, arguments: &[&str], environment: &[(&str, &str)]) -> Self {
        let arguments = Vec::from_iter(arguments.iter().map(|&word| word.to_owned()));
        let environment = Vec::from_iter(environment.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
        std::fs::create_dir_all(folder.path().join("files")).unwrap();
        let (process, port, metrics_port) = spawn(&folder, &arguments, &environment);
        Self { process, port, metrics_port, folder, arguments, environment }
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("log")).unwrap()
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
        (self.process, self.port, self.metrics_port) = spawn(&self.folder, &self.arguments, &self.environment);
    }
}

fn spawn(folder: &TempDir, arguments: &[String], environment: &[(String, String)]) -> (Child, u16, Option<u16>) {
    let mut command = reprise();
    command.args(["serve", "--listen", "127.0.0.1:0"]).args(arguments);
    let folders = [["--data", "data"], ["--import-dir", "files"]];
    command.args(folders.into_iter().filter(|[flag, _]| !arguments.iter().any(|given| given == flag)).flatten());
    command.current_dir(folder).env_remove("REPRISE_PASSWORD").stdout(Stdio::piped());
    if !environment.is_empty() {
        command.envs(environment.iter().cloned()).stderr(std::fs::File::create(folder.path().join("log")).unwrap());
    }
    let mut process = command.spawn().unwrap();
    let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
    let mut port =
        || lines.next().expect("the server did not start").unwrap().rsplit(':').next().unwrap().parse().unwrap();
    (process, port(), arguments.iter().any(|flag| flag == "--metrics-listen").then(port))
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
