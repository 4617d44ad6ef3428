//! Random typed expressions against a real PostgreSQL. The comparison itself is in `postgres/`.

use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{Server, project, seeds};

/// A server of Debian's package, in a folder of its own.
struct Postgres {
    folder: TempDir,
    port: u16,
}

impl Postgres {
    fn start() -> Self {
        /// PostgreSQL refuses to run as root.
        const NOBODY: u32 = 65_534;
        let folder = TempDir::new().unwrap();
        if folder.path().metadata().unwrap().uid() == 0 {
            chown(folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let server = Self { folder, port };
        let options = format!("-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c fsync=off");
        assert!(
            server.run(
                "initdb",
                &["--auth=trust", "--username=test", "--encoding=UTF8", "--locale=C.UTF-8", "--no-sync"]
            )
        );
        assert!(server.run("pg_ctl", &["start", "--wait", "--log=log", "-o", &options]));
        server
    }

    fn run(&self, program: &str, arguments: &[&str]) -> bool {
        let programs: PathBuf =
            glob::glob("/usr/lib/postgresql/*/bin").unwrap().last().expect("PostgreSQL is not installed").unwrap();
        let (folder, mut command) = (self.folder.path(), Command::new(programs.join(program)));
        let owner = folder.metadata().unwrap();
        command
            .args(arguments)
            .env("PGDATA", folder.join("data"))
            .current_dir(folder)
            .uid(owner.uid())
            .gid(owner.gid());
        command.output().unwrap().status.success()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.run("pg_ctl", &["stop", "--mode=immediate"]);
    }
}

/// `EXPRESSIONS=100000` makes a long run. It also fails if a function has one of PostgreSQL's names and is not compared.
#[test]
#[ignore = "needs Debian's postgresql, and Python with psycopg"]
fn expressions_have_the_values_of_postgresql() {
    let (postgres, reprise) = (Postgres::start(), Server::start());
    let count = std::env::var("EXPRESSIONS").unwrap_or("1000".into());
    for seed in seeds(0..1) {
        let servers = [postgres.port, reprise.port].map(|port| format!("postgresql://test@127.0.0.1:{port}/postgres"));
        let mut compare = Command::new("python3");
        compare.arg(project("tests/postgres/compare.py")).args(servers).args([seed.to_string(), count.clone()]);
        assert!(compare.status().unwrap().success(), "seed {seed} found differences");
    }
}
