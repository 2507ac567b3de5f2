use macp_types::{Refusal, gate::GateError};

use crate::{log::Unreadable, store::StoreError};

/// Why a transaction did not give its answer. Callers get a [`Refusal`] for each, but the server's
/// own work must tell what a retry can get past from what it cannot.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Unreadable(Unreadable),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// The operator hears of it too, whatever becomes of the error.
impl From<Unreadable> for Error {
    fn from(unreadable: Unreadable) -> Self {
        tracing::error!("{unreadable}");
        Self::Unreadable(unreadable)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(refusal) => refusal,
            Error::Unreadable(unreadable) => unreadable.into(),
            Error::Store(error) => error.into(),
        }
    }
}

impl From<Error> for GateError {
    fn from(error: Error) -> Self {
        Refusal::from(error).into()
    }
}

/// Takes a damaged stream for one that is not there, for work that one such stream must not stop.
pub(crate) fn unless_damaged<T>(outcome: Result<Option<T>, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(Error::Unreadable(unreadable)) if unreadable.is_damage() => Ok(None),
        outcome => outcome,
    }
}

/// The same, also for a stream of a newer release. A list must still show all the others.
pub(crate) fn unless_unreadable<T>(outcome: Result<Option<T>, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(Error::Unreadable(_)) => Ok(None),
        outcome => outcome,
    }
}
