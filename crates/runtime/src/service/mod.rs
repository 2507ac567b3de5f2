//! What the server does, apart from any transport. Each service is one type, and changes streams
//! only through [transactions](crate::transaction).

pub mod audit;
pub(crate) mod changes;
pub(crate) mod deadlines;
pub(crate) mod gate;
pub(crate) mod peers;
pub(crate) mod rate;
pub(crate) mod registries;
pub(crate) mod sessions;
pub(crate) mod signals;
pub(crate) mod trail;

mod health;
mod paging;
