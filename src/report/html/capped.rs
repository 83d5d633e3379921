//! Lists of which a page shows only the start.

/// Rows in each of the page's smaller lists.
pub const MAX_ROWS: usize = 100;

/// The start of a list, and how long the rest is.
pub struct Capped<T> {
    pub shown: Vec<T>,
    pub more: u64,
}

impl<T> Capped<T> {
    pub fn push(&mut self, has_room: bool, item: impl FnOnce() -> T) {
        if has_room {
            self.shown.push(item());
        } else {
            self.more += 1;
        }
    }
}

impl<T> Default for Capped<T> {
    fn default() -> Self {
        Self { shown: Vec::new(), more: 0 }
    }
}

pub fn first_rows<T>(rows: &[T]) -> (&[T], usize) {
    let (first, rest) = rows.split_at(rows.len().min(MAX_ROWS));
    (first, rest.len())
}
