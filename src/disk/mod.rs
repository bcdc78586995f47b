//! The one way to files: a narrow interface, the real disk behind it, and an in-memory twin that loses
//! unsynced writes. Also the checksummed framing that all of Ottla's own files share.

pub mod frame;
mod interface;
#[cfg(any(fuzzing, test))]
#[cfg_attr(fuzzing, allow(dead_code, reason = "only the tests cut the power"))]
mod memory;
mod os;
mod reserve;
pub mod room;
pub mod state_file;
mod sys;

pub use interface::{BLOCK_BYTES, Disk, Entry, File, Open, Space, Wait};
#[cfg(any(fuzzing, test))]
pub use memory::MemoryDisk;
pub use os::OsDisk;
pub use reserve::ReservingDisk;
pub use sys::raise_open_file_limit;
