//! Building blocks that the store and the operators share: budgets, cancellation, key encoding, counting sorts and parallel loops.

pub(crate) mod budget;
pub(crate) mod cancellation;
pub(crate) mod counting_sort;
pub(crate) mod keys;
pub(crate) mod parallel;
