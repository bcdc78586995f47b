pub mod disk;
pub mod record;
pub mod storage;
pub mod types;
