//! How a catalog is used, and that its indexes and its stored form agree with it.

use std::collections::BTreeSet;

use itertools::Itertools;
use prost::Message;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::version::Catalog;
use crate::error::Result;
use crate::store::change::Change;
use crate::store::fixtures::{create_query, create_stream, create_table, results, rows, write};
use crate::store::format::{Stored, decode};
use crate::store::relation::Relation;
use crate::store::write::NewRows;
use crate::types::time::MIN_TIME;

fn catalog_of(changes: impl IntoIterator<Item = Change>) -> Result<Catalog> {
    let mut catalog = Catalog::default();
    changes.into_iter().try_for_each(|change| catalog.apply(&change).map(drop))?;
    Ok(catalog)
}

fn reloaded(catalog: &Catalog) -> Result<Catalog> {
    Catalog::from_record(decode(catalog.to_record()?.encode_to_vec().into())?)
}

fn changed_names(catalog: &Catalog, older: &Catalog) -> Vec<String> {
    catalog.changed_since(older).map(|target| target.name).collect()
}

#[test]
fn the_index_and_the_differences_follow_random_changes() -> Result<()> {
    let (mut random, mut catalog) = (StdRng::seed_from_u64(0), catalog_of([create_stream("s"), create_table("t")])?);
    let mut versions = vec![catalog.clone()];
    for _ in 0..1_000 {
        let [name, other] = [(); 2].map(|()| format!("q{}", random.random_range(0..300)));
        let change = match (random.random_range(0..8), catalog.target(&name)) {
            (0, Ok(query)) => Change::Drop { targets: vec![query], cascade: true },
            (1, Ok(query)) => Change::Pause(query),
            (2, _) => create_query(&name, &other, MIN_TIME, &[]),
            _ => create_query(&name, "s", random.random_range(0..3), &["t"]),
        };
        let mut changed = catalog.clone();
        if changed.apply(&change).is_ok() {
            catalog = changed;
        }
        let older = &versions[versions.len().saturating_sub(random.random_range(1..40))];
        let all = catalog.relations().chain(older.relations());
        let differing = all.filter(|(name, _)| catalog.get(name) != older.get(name));
        let expected = BTreeSet::from_iter(differing.map(|(name, relation)| (name.to_string(), relation.id())));
        assert!(catalog.changed_since(older).map(|it| (it.name, it.id)).sorted().eq(expected));
        versions.push(catalog.clone());
    }
    assert!(catalog.relation_count() > 100);
    let reloaded = reloaded(&catalog)?;
    assert_eq!((&reloaded.index, reloaded.to_record()?), (&catalog.index, catalog.to_record()?));
    Ok(())
}

#[test]
fn a_late_row_is_counted_without_changing_the_queries_that_skip_it() -> Result<()> {
    let mut catalog = catalog_of([create_stream("s"), create_query("all", "s", MIN_TIME, &[])])?;
    let skipped = |catalog: &Catalog| Vec::from_iter(catalog.queries().map(|(_, it)| catalog.rows_skipped(it)));
    for times in [&[100][..], &[1, 2]] {
        let older = catalog.clone();
        catalog.apply(&write(&catalog, "s", times))?;
        assert_eq!(changed_names(&catalog, &older), ["s"]);
    }
    catalog.apply(&create_query("recent", "s", 50, &[]))?;
    for time in [49, 50] {
        catalog.apply(&write(&catalog, "s", &[time]))?;
    }
    assert_eq!(skipped(&catalog), [4, 1]);

    // The count outlasts a replacement, the end of the query and a restart.
    catalog.apply(&create_stream("other"))?;
    catalog.apply(&create_query("all", "other", MIN_TIME, &[]))?;
    catalog.apply(&write(&catalog, "s", &[60]))?;
    catalog.apply(&Change::Close(catalog.target("s")?))?;
    catalog.apply(&results(&catalog, "recent", NewRows::default()))?;
    assert_eq!(skipped(&reloaded(&catalog)?), [4, 2]);
    Ok(())
}

#[test]
fn results_are_logged_after_the_progress_of_only_the_queries_that_they_come_from() -> Result<()> {
    let queries = [("first", "s"), ("second", "first"), ("apart", "s")];
    let queries = queries.map(|(name, input)| create_query(name, input, MIN_TIME, &[]));
    let mut catalog = catalog_of([create_stream("s")].into_iter().chain(queries))?;
    catalog.record(write(&catalog, "s", &[10]))?;
    let mut logged = |name, rows| {
        let (_, records) = catalog.record(results(&catalog, name, rows)).unwrap();
        let name_of = |record| if let Change::Results { query, .. } = record { query.name } else { unreachable!() };
        records.into_iter().map(name_of).collect_vec()
    };
    assert!(logged("first", NewRows::default()).is_empty() && logged("apart", NewRows::default()).is_empty());
    assert_eq!(logged("second", rows([10]).into()), ["first", "second"]);
    Ok(())
}

#[test]
fn definitions_are_rebased_over_writes_but_not_over_other_definitions() -> Result<()> {
    let base = catalog_of([create_stream("s")])?;
    let after = |change| {
        let mut catalog = base.clone();
        catalog.apply(&change).map(|_| catalog)
    };
    let (defined, written) = (after(create_query("q", "s", MIN_TIME, &[]))?, after(write(&base, "s", &[7]))?);
    let rebased = defined.rebased(&base, &written).unwrap();
    assert_eq!((changed_names(&rebased, &written), &rebased.index), (vec!["q".into()], &defined.index));
    assert!(defined.rebased(&base, &after(create_table("q"))?).is_none());
    assert!(after(Change::Close(base.target("s")?))?.rebased(&base, &written).is_none());
    Ok(())
}

/// The rows that the table `t` had before each change that the table log numbers.
fn table_sizes(catalog: &Catalog) -> Result<Vec<usize>> {
    let Relation::Table(table) = catalog.require("t")? else { unreachable!() };
    let before = |number| catalog.table_log.before(number, table, None);
    (1..=3).map(|number| Ok(before(number)?.rows.iter().map(|rows| rows.0.num_rows()).sum())).collect()
}

#[test]
fn a_query_meets_each_change_to_a_table_at_its_place_among_the_rows() -> Result<()> {
    let mut catalog = catalog_of([create_stream("s"), create_table("t"), create_query("q", "s", MIN_TIME, &["t"])])?;
    let mut places = Vec::new();
    for time in [10, 20] {
        catalog.apply(&write(&catalog, "s", &[time]))?;
        catalog.apply(&write(&catalog, "t", &[0]))?;
        places.push(catalog.stream_named("s").unwrap().released());
    }
    let mut catalog = reloaded(&catalog)?;
    let reader = catalog.table_reader(catalog.stream_named("q").unwrap());
    let barrier = |progress| catalog.next_barrier(&reader, &[progress]).map(|it| (it.number, it.goals[0]));
    assert_eq!(
        [Default::default(), places[0], places[1]].map(barrier),
        [Some((1, places[0])), Some((2, places[1])), None]
    );

    // The old versions are kept for as long as the query could need them.
    catalog.trim_table_log(0)?;
    assert_eq!(table_sizes(&catalog)?, [0, 1, 2]);
    catalog.apply(&Change::Drop { targets: vec![catalog.target("q")?], cascade: false })?;
    catalog.trim_table_log(0)?;
    assert_eq!((table_sizes(&catalog)?, catalog.table_log.bytes()), (vec![2, 2, 2], 0));
    Ok(())
}

#[test]
fn a_change_has_its_place_in_the_results_of_a_query_once_that_has_come_to_it() -> Result<()> {
    let queries = [create_query("first", "s", MIN_TIME, &[]), create_query("second", "first", MIN_TIME, &["t"])];
    let mut catalog = catalog_of([create_stream("s"), create_table("t")].into_iter().chain(queries))?;
    catalog.apply(&write(&catalog, "s", &[10]))?;
    catalog.apply(&write(&catalog, "t", &[0]))?;
    let (mut catalog, first) = (reloaded(&catalog)?, catalog.target("first")?.id);
    assert_eq!(catalog.table_log.awaits(first), Some(1));

    catalog.apply(&results(&catalog, "first", rows([10]).into()))?;
    let place = catalog.table_log.places.get(&1).unwrap();
    assert_eq!(place.released.get(&first), Some(&catalog.stream_named("first").unwrap().released()));
    assert!(place.awaited.is_empty() && catalog.table_log.unplaced.is_empty());
    Ok(())
}
