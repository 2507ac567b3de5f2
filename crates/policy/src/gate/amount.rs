//! Exact sums, which may have more digits than any one of their decimals.

use std::{
    fmt,
    iter::Sum,
    ops::{Add, Sub},
};

use bigdecimal::BigDecimal;
use macp_types::gate::Decimal;

/// Decimals have up to 28 digits on either side of the point, so no sum of them comes near this.
const MAX_DIGITS: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Amount(BigDecimal);

impl Amount {
    pub(super) fn one() -> Self {
        Self(1.into())
    }

    /// Reads plain digits. An exponent could stand for more of them than memory holds.
    pub fn parse(text: &str) -> Option<Self> {
        let is_plain =
            text.bytes().all(|letter| letter.is_ascii_digit() || b"-.".contains(&letter));
        (is_plain && text.len() <= MAX_DIGITS).then(|| text.parse().ok().map(Self))?
    }
}

impl From<Decimal> for Amount {
    fn from(decimal: Decimal) -> Self {
        Self::parse(&decimal.to_string()).unwrap_or_default()
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.normalized().write_plain_string(f)
    }
}

impl Add for &Amount {
    type Output = Amount;

    fn add(self, other: Self) -> Amount {
        Amount(&self.0 + &other.0)
    }
}

impl Sub for &Amount {
    type Output = Amount;

    fn sub(self, other: Self) -> Amount {
        Amount(&self.0 - &other.0)
    }
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        Self(amounts.map(|amount| amount.0).sum())
    }
}
