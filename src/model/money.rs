//! Dollars, and the budgets that are set in them.

use std::fmt;
use std::str::FromStr;

use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// In billionths, so that sums are exact and the cheapest token still counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, schemars::JsonSchema)]
#[schemars(with = "f64", description = "US dollars.")]
pub struct Usd(pub u64);

/// At the top of the config `day`, `month` and `runs` are for all agents together.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    /// US dollars for one run.
    pub run: Option<Usd>,
    /// For all of a task's runs.
    pub task: Option<Usd>,
    /// For a day.
    pub day: Option<Usd>,
    /// For a calendar month.
    pub month: Option<Usd>,
    /// How many runs may start in a day.
    pub runs: Option<u32>,
}

const BILLION: f64 = 1e9;

impl Usd {
    pub const ZERO: Self = Self(0);

    pub fn from_dollars(dollars: f64) -> Self {
        Self((dollars * BILLION).round() as u64)
    }

    pub fn dollars(self) -> f64 {
        self.0 as f64 / BILLION
    }
}

impl FromStr for Usd {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.to_lowercase();
        let number = lower
            .replace("us$", "")
            .replace("usd", "")
            .replace("dollars", "")
            .replace('$', "");
        // A comma is refused: 1,500 is one and a half in much of the world.
        match number.trim().parse::<f64>() {
            Ok(dollars) if (0.0..=BILLION).contains(&dollars) => Ok(Self::from_dollars(dollars)),
            _ => Err(format!(
                "`{text}` is not an amount of US dollars; write it with no comma, as 5, $5 or 0.50"
            )),
        }
    }
}

impl fmt::Display for Usd {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.dollars() {
            dollars if self.0 == 0 || dollars >= 0.01 => formatter.pad(&format!("${dollars:.2}")),
            dollars if dollars >= 0.0001 => formatter.pad(&format!("${dollars:.4}")),
            _ => formatter.pad("<$0.0001"),
        }
    }
}

impl std::ops::Add for Usd {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl std::iter::Sum for Usd {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, std::ops::Add::add)
    }
}

impl Serialize for Usd {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.dollars())
    }
}

impl<'de> Deserialize<'de> for Usd {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(UsdVisitor)
    }
}

/// Reads an amount from a number or from text.
struct UsdVisitor;

impl Visitor<'_> for UsdVisitor {
    type Value = Usd;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an amount of US dollars, such as 5 or 0.50")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Usd, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_f64<E: de::Error>(self, dollars: f64) -> Result<Usd, E> {
        self.visit_str(&dollars.to_string())
    }

    fn visit_u64<E: de::Error>(self, dollars: u64) -> Result<Usd, E> {
        self.visit_f64(dollars as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_amount_is_in_dollars_and_reads_only_one_way() {
        for text in ["2.5", "$2.50", "2.50 USD", "US$ 2.5", "2.5$"] {
            assert_eq!(text.parse(), Ok(Usd(2_500_000_000)), "{text}");
        }
        for text in ["2,50", "1,500", "€5", "-1", "NaN", "inf", "5k", ""] {
            assert!(text.parse::<Usd>().is_err(), "{text}");
        }
    }
}
