use crate::{text::Visible, transaction::Error};

/// Logs when recurring work starts to fail, when its cause changes and when it recovers, and not each time between.
pub(super) struct Health {
    what: &'static str,
    cause: Option<String>,
}

impl Health {
    pub(super) fn new(what: &'static str) -> Self {
        Self { what, cause: None }
    }

    pub(super) fn record(&mut self, outcome: &Result<(), Error>) {
        let cause = outcome.as_ref().err().map(Error::to_string);
        match &cause {
            _ if cause == self.cause => {}
            Some(cause) => {
                tracing::error!("{} cannot be handled for now: {}", self.what, Visible(cause))
            }
            None => tracing::info!("{} can be handled again", self.what),
        }
        self.cause = cause;
    }
}
