//! Runs the store and continuous queries on a simulated disk and clock, against a plain model.
//!
//! Nothing runs in the background, so a seed always gives the same run. `SEEDS=0..10000` runs more of them.

mod disk;
mod full_disk;
mod model;
mod upgrade;
mod world;

use std::ops::Range;
use std::sync::Arc;

use crate::error::Result;
use crate::plan::{FileAccess, Planner, base_state};
use crate::store::{BufferLimits, Disk, MemoryDisk, Store, StreamOptions};
use disk::{RemovedSync, SimulatedDisk};
use model::{Model, Row};
use world::{World, compare, create_relations, write_of};

const LOG: &str = "log/000000000001.log";

fn planner() -> Result<Planner> {
    Ok(Planner::new(base_state(1, 1 << 30, 0, &[])?, FileAccess::Nowhere))
}

fn seeds(usual: Range<u64>) -> Range<u64> {
    let named = || {
        let (first, end) =
            std::env::var("SEEDS").ok()?.split_once("..").map(|(first, end)| (first.parse(), end.parse()))?;
        Some(first.ok()?..end.ok()?)
    };
    named().unwrap_or(usual)
}

fn run_all(seeds: impl IntoIterator<Item = u64>) -> Result<()> {
    let planner = planner()?;
    seeds
        .into_iter()
        .try_for_each(|seed| World::run(seed, &planner, None).map_err(|error| error.within(format!("seed {seed}"))))
}

#[test]
fn nothing_is_lost_in_even_seeds() -> Result<()> {
    run_all(seeds(0..300).filter(|seed| seed % 2 == 0))
}

#[test]
fn nothing_is_lost_in_odd_seeds() -> Result<()> {
    run_all(seeds(0..300).filter(|seed| seed % 2 == 1))
}

#[test]
fn seeds_that_have_failed() -> Result<()> {
    run_all([9271])
}

/// A rotation that failed half-way leaves such a segment.
#[test]
fn a_replayed_record_is_synced_even_if_an_empty_segment_follows() -> Result<()> {
    let (limits, rows) = (BufferLimits::within(1 << 30), [Row { time: 1, position: 0, key: 0, value: 0 }]);
    for seed in 0..10 {
        let (mut disk, mut model) = (SimulatedDisk::new(seed, None), Model::new(0));
        let store = Store::open(Arc::new(disk.clone()), limits)?;
        create_relations(&store, StreamOptions::default())?;
        let log = disk.open(LOG)?;
        let synced = log.size()?;
        store.commit(write_of(&store, None, &rows)?)?;
        model.write(None, &rows);
        let record = log.read(synced, (log.size()? - synced) as usize)?;
        log.truncate(synced).and_then(|()| log.sync()).and_then(|()| log.write(synced, &record))?;
        disk.create("log/000000000002.log")?;
        for loses_cache in [false, true] {
            disk = disk.reboot(loses_cache);
            compare(&Store::open(Arc::new(disk.clone()), limits)?, &model)?;
        }
    }
    Ok(())
}

#[test]
fn a_removed_sync_is_caught() -> Result<()> {
    let planner = planner()?;
    for path in ["log/", "archive/", "state/", "manifest"] {
        for removed in [RemovedSync::Data(path), RemovedSync::Name(path)] {
            assert!(
                (0..100).any(|seed| World::run(seed, &planner, Some(removed)).is_err()),
                "{removed:?} went unnoticed"
            );
        }
    }
    Ok(())
}

#[test]
fn a_log_cut_at_any_byte_opens_to_whole_writes() -> Result<()> {
    let (disk, limits, mut model) = (Arc::new(MemoryDisk::default()), BufferLimits::within(1 << 30), Model::new(2));
    let store = Store::open(disk.clone(), limits)?;
    create_relations(&store, StreamOptions { delay: model.delay, ..StreamOptions::default() })?;
    // Each with the length of the log once it was acknowledged.
    let mut versions = vec![(disk.open(LOG)?.size()?, model.clone())];
    for count in [3, 1, 10] {
        let rows: Vec<_> =
            (0..count).map(|value| Row { time: 5 + count - value, position: 0, key: value % 4, value }).collect();
        store.commit(write_of(&store, Some(versions.len() as u64), &rows)?)?;
        model.write(Some(versions.len() as u64), &rows);
        versions.push((disk.open(LOG)?.size()?, model.clone()));
    }
    let bytes = disk.open(LOG)?.read(0, versions[3].0 as usize)?;
    for cut in versions[0].0..=versions[3].0 {
        disk.create(LOG)?.write(0, &bytes[..cut as usize])?;
        let (length, model) = &versions[versions.partition_point(|(length, _)| *length <= cut) - 1];
        compare(&Store::open(disk.clone(), limits)?, model).map_err(|error| error.within(format!("cut at {cut}")))?;
        assert_eq!(disk.open(LOG)?.size()?, *length);
    }
    Ok(())
}

/// Many small writes make the log grow by zeros, ahead of need.
#[test]
fn a_log_that_ends_in_zeros_tells_a_torn_record_from_damage() -> Result<()> {
    let (disk, limits, mut model) = (Arc::new(MemoryDisk::default()), BufferLimits::within(1 << 30), Model::new(0));
    let store = Store::open(disk.clone(), limits)?;
    create_relations(&store, StreamOptions::default())?;
    let mut before_last = (0, model.clone());
    for time in 0..200 {
        let rows = [Row { time, position: 0, key: 0, value: time }];
        before_last = (store.catalog().log_bytes as usize, model.clone());
        store.commit(write_of(&store, None, &rows)?)?;
        model.write(None, &rows);
    }
    let (last, end) = (before_last.0, store.catalog().log_bytes as usize);
    let bytes = disk.open(LOG)?.read(0, disk.open(LOG)?.size()? as usize)?;
    assert!(bytes.len() > end);
    let open_with_zeros = |hole: Range<usize>| {
        disk.create(LOG)?.write(0, &bytes)?;
        disk.open(LOG)?.write(hole.start as u64, &vec![0; hole.len()])?;
        Store::open(disk.clone(), limits)
    };
    compare(&open_with_zeros(0..0)?, &model)?;
    for hole in [last..end, last..last + 20, last + 10..end, last + 100..end] {
        compare(&open_with_zeros(hole)?, &before_last.1)?;
    }
    for hole in [last - 500..last - 100, last - 500..last + 20] {
        assert!(open_with_zeros(hole).is_err());
    }
    Ok(())
}
