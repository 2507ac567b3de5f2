//! The last few results of a function that depends on nothing but its argument.

use std::{collections::HashMap, sync::Mutex};

/// There is a memo for each policy in use, so each must stay small.
const MAX_RESULTS: usize = 32;
const MAX_ARGUMENT_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct Memo<T>(Mutex<HashMap<String, T>>);

impl<T: Clone> Memo<T> {
    /// `argument` must spell out all that the result of `work` depends on.
    pub(super) fn get_or(&self, argument: String, work: impl FnOnce() -> T) -> T {
        if let Some(known) = self.0.lock().ok().and_then(|known| known.get(&argument).cloned()) {
            return known;
        }
        let result = work();
        if argument.len() <= MAX_ARGUMENT_BYTES
            && let Ok(mut known) = self.0.lock()
        {
            if known.len() >= MAX_RESULTS {
                known.clear();
            }
            known.insert(argument, result.clone());
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_few_short_arguments_are_remembered() {
        let (memo, long) = (Memo::default(), "a".repeat(MAX_ARGUMENT_BYTES + 1));
        let ask = |argument: &str, fresh: usize| memo.get_or(argument.to_owned(), || fresh);
        assert_eq!([ask("a", 1), ask("b", 2), ask("a", 3)], [1, 2, 1]);
        assert_eq!([ask(&long, 4), ask(&long, 5)], [4, 5]);
        for number in 0..MAX_RESULTS {
            assert_eq!(ask(&number.to_string(), number), number);
        }
        assert_eq!(ask("a", 6), 6);
    }
}
