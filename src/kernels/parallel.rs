//! Helpers for work on several threads.

/// For `with_min_len`. Work that is not large stays on the caller's thread, where no other query can hold it up.
pub(crate) fn grain(is_large: bool) -> usize {
    if is_large { 1 } else { usize::MAX }
}
