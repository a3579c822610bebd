//! Values that several documents share, each in the spellings that people use for it.

mod keyword;
mod list;
mod pattern;
mod units;

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use serde::de::{self, Visitor};

pub use keyword::parse_keyword;
pub(crate) use keyword::{impl_keyword, keywords};
pub use list::List;
pub use pattern::{Pattern, glob};
pub use units::{Bytes, Cpus, Moment, Span};

/// Deserializes a type through its `FromStr`.
macro_rules! from_text {
    ($($name:ty),+) => {$(
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let visitor = $crate::model::values::FromStrVisitor(std::marker::PhantomData);
                deserializer.deserialize_str(visitor)
            }
        }
    )+};
}
pub(crate) use from_text;

/// Parses inside the visitor, where the YAML reader still knows which line it is on.
pub struct FromStrVisitor<T>(pub PhantomData<T>);

impl<T: FromStr<Err: fmt::Display>> Visitor<'_> for FromStrVisitor<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a single value")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}
