use crate::transaction::Error;

/// Logs when recurring work starts to fail and when it recovers, and not each time between.
pub(super) struct Health {
    what: &'static str,
    is_failing: bool,
}

impl Health {
    pub(super) fn new(what: &'static str) -> Self {
        Self { what, is_failing: false }
    }

    pub(super) fn record(&mut self, outcome: &Result<(), Error>) {
        let was_failing = std::mem::replace(&mut self.is_failing, outcome.is_err());
        match outcome {
            Err(error) if !was_failing => {
                tracing::error!("{} cannot be handled for now: {error}", self.what)
            }
            Ok(()) if was_failing => tracing::info!("{} can be handled again", self.what),
            Ok(()) | Err(_) => {}
        }
    }
}
