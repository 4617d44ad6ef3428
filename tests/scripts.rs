//! The scripts in `tests/scripts`, each on a server of its own. `SCRIPT=name` picks one.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::support::{Script, Server, project_files};

#[tokio::test]
async fn scripts() {
    let mut failures = Vec::new();
    for path in project_files(&format!("tests/scripts/{}.slt", std::env::var("SCRIPT").unwrap_or("*".into()))) {
        failures.extend(Script::run(&Arc::new(Mutex::new(Server::start())), "", &path).await.err());
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
