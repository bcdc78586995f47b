//! Files that take the place of others at the moment when the directory's identity names their cluster.
//!
//! They wait as `NAME.CLUSTER.staged`. An empty one stands for the removal of its file.

use std::io;
use std::path::Path;

use crate::controller::Files;
use crate::disk::{Disk, Open};

const SUFFIX: &str = ".staged";

/// Returns once they are durable, and those of any earlier attempt are gone.
pub fn write(disk: &dyn Disk, root: &Path, cluster_id: &str, files: &Files) -> io::Result<()> {
    for entry in disk.list(root)?.iter().filter(|it| it.name.starts_with("ottla.") && it.name.ends_with(SUFFIX)) {
        disk.remove(&root.join(&entry.name))?;
    }
    for (name, contents) in files {
        let file = disk.open(&root.join(format!("{name}.{cluster_id}{SUFFIX}")), Open::Create)?;
        file.write_at(0, &[contents])?;
        file.sync()?;
    }
    disk.sync(&[root.to_owned()])
}

/// Can be repeated after a crash at any step.
pub fn install(disk: &dyn Disk, root: &Path, cluster_id: &str) -> io::Result<()> {
    let (suffix, sync) = (format!(".{cluster_id}{SUFFIX}"), || disk.sync(&[root.to_owned()]));
    for entry in disk.list(root)? {
        let Some(name) = entry.name.strip_suffix(&suffix) else { continue };
        // After a kill, the identity that calls for this may not be durable yet.
        sync()?;
        if entry.size > 0 {
            disk.rename(&root.join(&entry.name), &root.join(name))?;
        } else {
            disk.remove(&root.join(name))?;
            sync()?;
            disk.remove(&root.join(&entry.name))?;
        }
        sync()?;
    }
    Ok(())
}
