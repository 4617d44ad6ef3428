//! Sorts that count instead of comparing.

/// Groups items by their buckets, and keeps the order within each. Also returns where each bucket ends.
#[inline]
pub(crate) fn by_bucket<T: Copy + Default>(
    buckets: usize,
    items: impl Iterator<Item = (usize, T)> + Clone,
) -> (Vec<T>, Vec<u32>) {
    let mut places = vec![0_u32; buckets];
    items.clone().for_each(|(bucket, _)| places[bucket] += 1);
    let count = places.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    let mut sorted = vec![T::default(); count as usize];
    for (bucket, item) in items {
        sorted[places[bucket] as usize] = item;
        places[bucket] += 1;
    }
    (sorted, places)
}

/// The indices of `values` from the least to the greatest. Equal ones keep their order.
pub(crate) fn rising_order(values: &[i64]) -> Vec<u32> {
    const DIGIT_BITS: u32 = 11;
    const FEW: usize = 512;
    let (lowest, highest) = values.iter().fold((i64::MAX, i64::MIN), |(low, high), &at| (low.min(at), high.max(at)));
    let bits = u64::BITS - highest.abs_diff(lowest).leading_zeros();
    let mut order = Vec::from_iter(0..values.len() as u32);
    if values.len() < FEW {
        order.sort_by_key(|&index| values[index as usize]);
        return order;
    }
    for shift in (0..bits).step_by(DIGIT_BITS as usize) {
        let digit = |index: u32| (values[index as usize].wrapping_sub(lowest) as u64 >> shift) % (1 << DIGIT_BITS);
        (order, _) = by_bucket(1 << DIGIT_BITS, order.iter().map(|&index| (digit(index) as usize, index)));
    }
    order
}
