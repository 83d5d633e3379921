//! Matching with stars, in a time that no text can stretch.

/// `*` stands for any text, slashes included.
pub(super) fn glob(pattern: &[u8], text: &[u8]) -> bool {
    wildcard(pattern, text, false, |&byte| byte == b'*', |&wanted, &byte| wanted == b'*' || wanted == byte)
}

/// Whether `pattern` covers all of `items`, or with `prefix` their start. A star takes any run of items
/// that fit it. The work is at most the product of the two lengths, whatever the client sends.
pub(super) fn wildcard<P, T>(
    pattern: &[P],
    items: &[T],
    prefix: bool,
    is_star: impl Fn(&P) -> bool,
    fits: impl Fn(&P, &T) -> bool,
) -> bool {
    if !pattern.iter().any(&is_star) {
        let lengths_fit = if prefix { items.len() >= pattern.len() } else { items.len() == pattern.len() };
        return lengths_fit && pattern.iter().zip(items).all(|(part, item)| fits(part, item));
    }
    // `covered[n]`: the parts so far can cover exactly the first n items.
    let mut covered: Vec<bool> = (0..=items.len()).map(|count| count == 0).collect();
    for part in pattern {
        let star = is_star(part);
        let mut carry = false;
        for (slot, next) in covered.iter_mut().zip(items.iter().map(Some).chain([None])) {
            let before = *slot;
            *slot = carry || (star && before);
            carry = (if star { *slot } else { before }) && next.is_some_and(|item| fits(part, item));
        }
    }
    if prefix { covered.contains(&true) } else { covered.last() == Some(&true) }
}
