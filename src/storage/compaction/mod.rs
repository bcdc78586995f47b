//! Compaction: keeps the last record of each key.
//!
//! A pass maps the keys of the dirty part of a log, then rewrites the log from its start, a run of segments at a time.
//! Each run is staged beside the old files and takes their place in memory. A checkpoint makes that last, and only then
//! are the files renamed, so recovery always finds what its checkpoint describes.

mod key_map;
mod pass;
mod plan;
mod staging;
