//! `reprise serve`.

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::{Serve, allocator, demo};
use crate::database::FileAccess;
use crate::error::Result;
use crate::server::Server;

const SIGXFSZ: i32 = 25;

pub(super) async fn run(options: Serve) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // At a limit on the size of files, a write is to fail as on a full disk, and not end the process.
    let _file_too_large = signal(SignalKind::from_raw(SIGXFSZ))?;
    allocator::keep_lean();
    let server = Server::bind(&options.listen).await?;
    let files = options.import_dir.as_deref().map_or(Ok(FileAccess::Nowhere), FileAccess::under)?;
    let database = options.resources.open(Some(options.data), files)?;
    if options.demo {
        demo::preload(database.clone()).await?;
    }
    let shutdown = CancellationToken::new();
    let stop = shutdown.clone().drop_guard();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        drop(stop);
    });
    super::output::print(format!("listening on {}\n", server.address()?)).await?;
    database.begin_serving();
    server.run(database.clone(), shutdown).await;
    // This only makes the next start quicker: all that was acknowledged is in the log.
    if let Err(error) = database.checkpoint().await {
        tracing::warn!("the last checkpoint failed: {error}");
    }
    Ok(())
}
