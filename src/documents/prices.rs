//! What tokens cost.

use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::money::Usd;

/// The same for every API: no token is in two of the first five counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct Tokens {
    pub input: u64,
    pub cached_input: u64,
    pub cache_write: u64,
    pub cache_write_1h: u64,
    pub output: u64,
    /// The part of `output` that was reasoning, where the API says.
    pub reasoning: u64,
}

/// For a million tokens.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    /// US dollars for a million tokens. Required.
    input: Usd,
    /// Likewise. Required.
    output: Usd,
    /// For those read from the cache. Default: as `input`.
    cached_input: Option<Usd>,
    /// For those written to it. Default: 1.25 times `input`.
    cache_write: Option<Usd>,
    /// Past this many tokens of prompt, the whole request costs these multiples for input and for output.
    #[serde(skip)]
    long: Option<(f64, f64, f64)>,
}

/// The config's own prices, by a model's name or by the start of one and a `*`.
#[derive(Debug, Default, Deserialize)]
pub struct Prices(IndexMap<String, Price>);

impl Prices {
    pub fn get(&self, model: &str) -> Option<Price> {
        let starts = |name: &str| name.strip_suffix('*').is_some_and(|start| model.starts_with(start));
        let by_start = || self.0.iter().find(|(name, _)| starts(name)).map(|(_, price)| price);
        self.0.get(model).or_else(|| self.0.get(undated(model))).or_else(by_start).copied()
    }
}

impl Price {
    pub const FREE: Self = Self::flat(0, 0);
    /// What budgets count a model at when nothing prices it: more than any CLI's default costs.
    pub const ASSUMED: Self = Self::flat(15, 75);

    pub fn built_in(model: &str) -> Option<Self> {
        let mut rows = include_str!("prices.txt").lines().filter_map(|row| row.split_once(' '));
        let (_, figures) = rows.find(|(name, _)| *name == undated(model) && *name != "#")?;
        let figures: Vec<f64> = figures.split(' ').map_while(|figure| figure.parse().ok()).collect();
        let rate = |column: usize| figures.get(column).copied().map(Usd::from_dollars);
        Some(Self {
            input: rate(0)?,
            output: rate(1)?,
            cached_input: rate(2),
            cache_write: rate(3),
            long: if let [.., past, input, output] = figures[4..] {
                Some((past, input, output))
            } else {
                None
            },
        })
    }

    pub fn is_free(self) -> bool {
        [Some(self.input), Some(self.output), self.cached_input, self.cache_write]
            .into_iter()
            .flatten()
            .all(|rate| rate == Usd::ZERO)
    }

    pub fn of(self, tokens: Tokens) -> Usd {
        let rate =
            |rate: Option<Usd>, default: f64| rate.map_or(self.input.dollars() * default, Usd::dollars);
        let prompt = [
            (tokens.input, self.input.dollars()),
            (tokens.cached_input, rate(self.cached_input, 1.0)),
            (tokens.cache_write, rate(self.cache_write, 1.25)),
            (tokens.cache_write_1h, rate(None, 2.0)),
        ];
        let length: f64 = prompt.iter().map(|(count, _)| *count as f64).sum();
        let (_, input_factor, output_factor) =
            self.long.filter(|(past, ..)| length > *past).unwrap_or((0.0, 1.0, 1.0));
        let input: f64 = prompt.iter().map(|(count, rate)| *count as f64 * rate).sum();
        let output = tokens.output as f64 * self.output.dollars();
        Usd::from_dollars((input * input_factor + output * output_factor) / 1e6)
    }

    const fn flat(input: u64, output: u64) -> Self {
        let (input, output) = (Usd(input * 1_000_000_000), Usd(output * 1_000_000_000));
        Self { input, output, cached_input: None, cache_write: None, long: None }
    }
}

/// A model's name without the date of its snapshot.
fn undated(model: &str) -> &str {
    static DATE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("-20[0-9]{2}(-?[0-9]{2}){2}$").expect("valid"));
    DATE.find(model).map_or(model, |date| &model[..date.start()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_token_has_its_own_rate() {
        let tokens = Tokens {
            input: 1000,
            cached_input: 1000,
            cache_write: 1000,
            cache_write_1h: 1000,
            output: 1000,
            reasoning: 900,
        };
        let cost = Price::built_in("claude-sonnet-4-5-20250929").unwrap().of(tokens);
        assert_eq!(cost, Usd::from_dollars((3.0 + 0.3 + 3.75 + 6.0 + 15.0) / 1000.0));
    }

    #[test]
    fn a_long_prompt_raises_the_price_of_the_whole_request() {
        let cost = |input| {
            Price::built_in("gemini-2.5-pro").unwrap().of(Tokens { input, output: 1000, ..Tokens::default() })
        };
        assert_eq!([cost(200_000), cost(400_000)], [0.25 + 0.01, 1.0 + 0.015].map(Usd::from_dollars));
    }

    #[test]
    fn a_model_is_not_priced_as_another_whose_name_starts_the_same() {
        assert_eq!(["gpt-5.9", "gpt-5-ultra", "#", ""].map(Price::built_in), [None; 4]);
    }

    #[test]
    fn every_row_of_the_table_is_whole() {
        for row in include_str!("prices.txt").lines().filter(|row| !row.starts_with('#')) {
            let words: Vec<&str> = row.split(' ').collect();
            let price = Price::built_in(words[0]).unwrap();
            assert_eq!(words.len(), if price.long.is_some() { 8 } else { 5 }, "{row}");
        }
    }
}
