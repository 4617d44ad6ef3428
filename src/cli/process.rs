//! What a long-running command sets up for its process: signals, and the allocator.

use std::time::Duration;

use libmimalloc_sys::{mi_collect, mi_option_set, mi_option_t};
use tokio::signal::unix::{SignalKind, signal};

use crate::error::Result;

/// mimalloc's option `purge_delay`, which the bindings have no name for.
const PURGE_DELAY_OPTION: mi_option_t = 15;
const PURGE_DELAY: Duration = Duration::from_millis(100);
const IDLE_PURGE_INTERVAL: Duration = Duration::from_millis(500);

/// Handles `SIGTERM` and `SIGINT` from now on. The future completes when either has arrived.
pub(super) fn stop_requested() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Keeps a server's resident memory close to what it uses.
///
/// By default mimalloc takes huge pages and keeps what is freed. That makes a backtest about 7% faster, which suits
/// `reprise sql`, but it makes a server with a million open attempts a third larger.
pub(super) fn return_memory_promptly() {
    // SAFETY: it takes no pointer, and changes only the size of the pages that the kernel gives from now on.
    #[cfg(target_os = "linux")]
    unsafe {
        libc::prctl(libc::PR_SET_THP_DISABLE, 1_u64, 0_u64, 0_u64, 0_u64)
    };
    // SAFETY: it stores one word, and another thread may act on either the old delay or the new one.
    unsafe { mi_option_set(PURGE_DELAY_OPTION, PURGE_DELAY.as_millis() as _) };
    // The allocator gives memory back only while it is called, so an idle server would keep it all.
    tokio::spawn(async {
        loop {
            tokio::time::sleep(IDLE_PURGE_INTERVAL).await;
            // SAFETY: any thread may call it, and it touches only memory that has been freed.
            unsafe { mi_collect(false) };
        }
    });
}
