//! The signals that ask a command to stop.

use std::io;

use tokio::signal::unix::{SignalKind, signal};

/// From this call on they do not end the process, but make the future ready.
pub fn told_to_stop() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
