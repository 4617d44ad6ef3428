//! Stops the upgrade of a folder of format 5 at each of its steps.

use std::path::Path;
use std::sync::Arc;

use super::disk::SimulatedDisk;
use crate::error::Result;
use crate::format5::upgrade;
use crate::store::format::Stored;
use crate::store::{BufferLimits, Disk, InFile, Selection, Store, claim, segment};

/// A folder that the release left, with the start of one more record at the end of its log, and a claim to a bucket.
fn old_folder(seed: u64) -> Result<SimulatedDisk> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/5/data");
    let disk = SimulatedDisk::new(seed, None);
    let put = |path: &str, bytes: &[u8]| {
        <dyn Disk>::write_whole(&disk, path, &[bytes])?;
        disk.sync_name(path).in_file(&disk, path)
    };
    for entry in walkdir::WalkDir::new(&root).into_iter().flatten().filter(|entry| entry.file_type().is_file()) {
        let (path, mut bytes) = (entry.path().strip_prefix(&root).unwrap(), std::fs::read(entry.path())?);
        if path.starts_with("log") {
            bytes.extend_from_within(..40);
        }
        put(&path.to_string_lossy(), &bytes)?;
    }
    put(claim::PATH, b"s3://market/db\nolder\nnewer\n").map(|()| disk.clone())
}

/// All that the folder holds once it is open, as text.
fn contents(disk: &SimulatedDisk) -> Result<String> {
    upgrade(disk)?;
    let catalog = Store::open(Arc::new(disk.clone()), BufferLimits::within(1 << 30))?.catalog();
    let mut keys = Vec::new();
    for (_, stream) in catalog.streams() {
        for chunk in stream.scan(&Selection::all(Vec::new()))? {
            keys.push(chunk.map(|chunk| (chunk.times, chunk.positions))?);
        }
    }
    Ok(format!("{:?}", (catalog.to_record()?, keys, <dyn Disk>::read_whole(disk, claim::PATH)?)))
}

#[test]
fn an_upgrade_can_be_stopped_at_any_step() -> Result<()> {
    let expected = contents(&old_folder(0)?)?;
    for steps in 1.. {
        let mut was_stopped = false;
        for seed in 0..12 {
            let disk = old_folder(seed)?;
            disk.cut_power_after(steps);
            _ = contents(&disk);
            was_stopped |= disk.has_lost_power();
            // A process that was only killed may start again before the power is cut.
            let disk = disk.reboot(seed % 3 == 0);
            if seed % 3 == 1 {
                disk.cut_power_after(seed as u32 * 2);
                _ = contents(&disk);
            }
            let disk = disk.reboot(true);
            assert_eq!(contents(&disk)?, expected, "after {steps} steps, with seed {seed}");
            assert_eq!(segment::list(&disk)?.len(), 1);
        }
        if !was_stopped {
            assert!(steps > 15);
            break;
        }
    }
    Ok(())
}
