//! A spinner for long commands, which shows only on a terminal.

use std::pin::pin;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const SPINNER_DELAY: Duration = Duration::from_millis(500);

/// Awaits `work`. If that takes long, a spinner with the text `what` is shown until it ends.
pub(super) async fn with_spinner<T>(what: &'static str, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    if let Ok(result) = tokio::time::timeout(SPINNER_DELAY, &mut work).await {
        return result;
    }
    let style =
        ProgressStyle::with_template("{spinner} {msg}, {elapsed} so far").unwrap_or(ProgressStyle::default_spinner());
    let spinner = ProgressBar::new_spinner().with_style(style).with_message(what).with_elapsed(SPINNER_DELAY);
    let spinner = spinner.with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(100));
    work.await
}
