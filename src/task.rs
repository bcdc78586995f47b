//! Where work runs. A simulation keeps all of it on one thread, so that a seed decides its order.

use std::io;

#[cfg(test)]
#[derive(Clone, Copy, Default)]
pub struct Simulated {
    pub now_ms: i64,
    /// The longest that a job on the running node's disk takes.
    pub disk_delay: std::time::Duration,
}

#[cfg(test)]
thread_local! {
    /// Set on a thread that runs a simulation.
    pub static SIMULATED: std::cell::Cell<Option<Simulated>> = const { std::cell::Cell::new(None) };
}

#[cfg(test)]
pub fn is_simulated() -> bool {
    SIMULATED.get().is_some()
}

#[cfg(test)]
pub async fn simulated_disk_delay() {
    tokio::time::sleep(SIMULATED.get().unwrap_or_default().disk_delay.mul_f64(fastrand::f64())).await;
}

/// Runs `work` on a thread that may wait for the disk.
pub async fn blocking<T: Send + 'static, E: From<io::Error> + Send + 'static>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, E> {
    #[cfg(test)]
    if is_simulated() {
        simulated_disk_delay().await;
        return work();
    }
    tokio::task::spawn_blocking(work).await.map_err(io::Error::from)?
}

/// A runtime on a thread of its own, for work that must not queue behind clients. Dropping it ends its tasks.
pub struct Lane {
    pub handle: tokio::runtime::Handle,
    runtime: Option<tokio::runtime::Runtime>,
}

impl Lane {
    pub fn new(name: &str) -> io::Result<Lane> {
        #[cfg(test)]
        if is_simulated() {
            return Ok(Lane { handle: tokio::runtime::Handle::current(), runtime: None });
        }
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).thread_name(name).enable_all().build()?;
        Ok(Lane { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(tokio::runtime::Runtime::shutdown_background);
    }
}
