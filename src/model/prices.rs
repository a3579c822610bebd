//! What tokens cost.

use std::borrow::Cow;
use std::sync::LazyLock;

use indexmap::IndexMap;
use jiff::Timestamp;
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::money::Usd;

/// Counts of tokens, in one form for every API. No token is in two of the first five counts.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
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

impl std::ops::AddAssign for Tokens {
    fn add_assign(&mut self, other: Self) {
        *self = self.combine(other, u64::saturating_add);
    }
}

impl Tokens {
    /// Applies `with` to each kind of token.
    pub fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            input: with(self.input, other.input),
            cached_input: with(self.cached_input, other.cached_input),
            cache_write: with(self.cache_write, other.cache_write),
            cache_write_1h: with(self.cache_write_1h, other.cache_write_1h),
            output: with(self.output, other.output),
            reasoning: with(self.reasoning, other.reasoning),
        }
    }

    /// What is left when `part` is taken away. `part` may count writes for an hour as ordinary
    /// ones.
    pub fn without(self, part: Self) -> Self {
        let other_writes = part.cache_write.saturating_sub(self.cache_write);
        Self {
            input: self.input.saturating_sub(part.input),
            cached_input: self.cached_input.saturating_sub(part.cached_input),
            cache_write: self.cache_write.saturating_sub(part.cache_write),
            cache_write_1h: self
                .cache_write_1h
                .saturating_sub(part.cache_write_1h)
                .saturating_sub(other_writes),
            output: self.output.saturating_sub(part.output),
            reasoning: self.reasoning.saturating_sub(part.reasoning),
        }
    }
}

/// What a model charges for a million tokens.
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
    #[serde(skip)]
    long_prompt: Option<LongPrompt>,
}

/// Past a length of prompt, the whole request costs a multiple of the usual rates.
#[derive(Debug, Clone, Copy, PartialEq)]
struct LongPrompt {
    /// In tokens.
    threshold: f64,
    input_factor: f64,
    output_factor: f64,
}

/// The config's own prices, by a model's name or by the start of one and a `*`.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Prices(IndexMap<String, Price>);

impl Prices {
    pub fn get(&self, model: &str) -> Option<Price> {
        if let Some(price) = self.0.get(model).or_else(|| self.0.get(undated(model))) {
            return Some(*price);
        }
        for (name, price) in &self.0 {
            if let Some(start) = name.strip_suffix('*')
                && model.starts_with(start)
            {
                return Some(*price);
            }
        }
        None
    }
}

impl Price {
    pub const FREE: Self = Self::flat(0, 0);
    /// For a model of no known family: more than any CLI's default costs, with the usual discount
    /// for the cache.
    const UNKNOWN: Self = Self {
        cached_input: Some(Usd(1_500_000_000)),
        ..Self::flat(15, 75)
    };

    pub fn built_in(model: &str, at: Timestamp) -> Option<Self> {
        let model = vendors_name(model);
        let model = undated(&model);
        TABLE
            .iter()
            .rfind(|row| row.model == model && row.since <= at)
            .map(|row| row.price)
    }

    /// What budgets count a model at when nothing prices it.
    pub fn assumed(model: &str, at: Timestamp) -> Self {
        nearest_relative(model)
            .and_then(|relative| Self::built_in(relative, at))
            .unwrap_or(Self::UNKNOWN)
    }

    pub fn for_short_prompts(self) -> Self {
        Self {
            long_prompt: None,
            ..self
        }
    }

    pub fn is_free(self) -> bool {
        self.input == Usd::ZERO
            && self.output == Usd::ZERO
            && self.cached_input.is_none_or(|rate| rate == Usd::ZERO)
            && self.cache_write.is_none_or(|rate| rate == Usd::ZERO)
    }

    /// What these tokens cost, if they are those of one request.
    pub fn of(self, tokens: Tokens) -> Usd {
        let input_rate = self.input.dollars();
        let cached_rate = self.cached_input.map_or(input_rate, Usd::dollars);
        let write_rate = self.cache_write.map_or(input_rate * 1.25, Usd::dollars);
        let write_1h_rate = input_rate * 2.0;

        let mut prompt_length = 0.0;
        let mut input_cost = 0.0;
        for (count, rate) in [
            (tokens.input, input_rate),
            (tokens.cached_input, cached_rate),
            (tokens.cache_write, write_rate),
            (tokens.cache_write_1h, write_1h_rate),
        ] {
            prompt_length += count as f64;
            input_cost += count as f64 * rate;
        }
        let mut output_cost = tokens.output as f64 * self.output.dollars();
        if let Some(long) = self.long_prompt
            && prompt_length > long.threshold
        {
            input_cost *= long.input_factor;
            output_cost *= long.output_factor;
        }
        Usd::from_dollars((input_cost + output_cost) / 1e6)
    }

    const fn flat(input: u64, output: u64) -> Self {
        Self {
            input: Usd(input * 1_000_000_000),
            output: Usd(output * 1_000_000_000),
            cached_input: None,
            cache_write: None,
            long_prompt: None,
        }
    }
}

impl std::fmt::Display for Price {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            formatter,
            "{} in and {} out for a million tokens",
            self.input, self.output
        )
    }
}

/// A line of the built-in table.
struct Row {
    model: &'static str,
    since: Timestamp,
    price: Price,
}

static TABLE: LazyLock<Vec<Row>> = LazyLock::new(|| table_lines().filter_map(Row::parse).collect());

fn table_lines() -> impl Iterator<Item = &'static str> {
    include_str!("prices.txt")
        .lines()
        .filter(|line| !line.starts_with('#'))
}

impl Row {
    fn parse(line: &'static str) -> Option<Self> {
        let (name, figures) = line.split_once(' ')?;
        let (model, since) = match name.split_once('@') {
            Some((model, day)) => (model, format!("{day}T00:00Z").parse().ok()?),
            None => (name, Timestamp::MIN),
        };
        let figures: Vec<f64> = figures
            .split(' ')
            .map(|figure| figure.parse().ok())
            .collect::<Option<_>>()?;
        let (rates, long) = figures.split_first_chunk()?;
        let [input, output, cached_input, cache_write] = rates.map(Usd::from_dollars);
        let long_prompt = match *long {
            [] => None,
            [threshold, input_factor, output_factor] => Some(LongPrompt {
                threshold,
                input_factor,
                output_factor,
            }),
            _ => return None,
        };
        let price = Price {
            input,
            output,
            cached_input: Some(cached_input),
            cache_write: Some(cache_write),
            long_prompt,
        };
        Some(Self {
            model,
            since,
            price,
        })
    }
}

/// The built-in model that is most like this one: of its family, the latest that is not later than
/// it.
///
/// A family is the words of a name, such as `claude sonnet` or `gemini flash lite`. A name with no
/// version is taken for the latest, and one that is older than its whole family for the oldest.
pub fn nearest_relative(model: &str) -> Option<&'static str> {
    let model = model.to_lowercase();
    let wanted = NameParts::of(undated(&model));
    let mut relatives: Vec<NameParts<'static>> = TABLE
        .iter()
        .map(|row| NameParts::of(row.model))
        .filter(|known| known.words.iter().all(|word| wanted.words.contains(word)))
        .collect();
    let most_words = relatives.iter().map(|known| known.words.len()).max()?;
    relatives.retain(|known| known.words.len() == most_words);
    relatives.sort_by(|left, right| left.version.cmp(&right.version));
    let not_later = relatives
        .iter()
        .rfind(|known| wanted.version.is_empty() || known.version <= wanted.version);
    Some(not_later.or(relatives.first())?.name)
}

struct NameParts<'a> {
    name: &'a str,
    words: Vec<&'a str>,
    version: Vec<u64>,
}

impl<'a> NameParts<'a> {
    fn of(name: &'a str) -> Self {
        let mut parts = Self {
            name,
            words: Vec::new(),
            version: Vec::new(),
        };
        for part in name.split(|character: char| !character.is_ascii_alphanumeric()) {
            match part.parse() {
                Ok(number) => parts.version.push(number),
                Err(_) if part == "preview" => {}
                Err(_) => parts.words.push(part),
            }
        }
        parts
    }
}

/// The vendor's own name for a model that a gateway such as OpenRouter names as
/// `anthropic/claude-sonnet-4.5`. Any other name is returned as it is.
fn vendors_name(model: &str) -> Cow<'_, str> {
    match model.split_once('/') {
        Some(("anthropic", name)) => name.replace('.', "-").into(),
        Some(("openai" | "google", name)) => name.into(),
        _ => model.into(),
    }
}

/// A model's name without the date of its snapshot.
fn undated(model: &str) -> &str {
    static DATE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("-20[0-9]{2}(-?[0-9]{2}){2}$").expect("valid"));
    DATE.find(model)
        .map_or(model, |date| &model[..date.start()])
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEW_YEAR: Timestamp = Timestamp::constant(1_798_761_600, 0);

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
        let cost = Price::built_in("claude-sonnet-4-5-20250929", NEW_YEAR)
            .unwrap()
            .of(tokens);
        assert_eq!(
            cost,
            Usd::from_dollars((3.0 + 0.3 + 3.75 + 6.0 + 15.0) / 1000.0)
        );
    }

    #[test]
    fn a_long_prompt_raises_the_price_of_the_whole_request() {
        let cost = |input| {
            Price::built_in("gemini-2.5-pro", NEW_YEAR)
                .unwrap()
                .of(Tokens {
                    input,
                    output: 1000,
                    ..Tokens::default()
                })
        };
        assert_eq!(
            [cost(200_000), cost(400_000)],
            [0.25 + 0.01, 1.0 + 0.015].map(Usd::from_dollars)
        );
    }

    #[test]
    fn a_model_is_not_priced_as_another_whose_name_starts_the_same() {
        assert_eq!(
            ["gpt-5.9", "gpt-5-ultra", "#", ""].map(|name| Price::built_in(name, NEW_YEAR)),
            [None; 4]
        );
    }

    #[test]
    fn a_gateways_name_for_a_model_has_the_vendors_price() {
        for (name, own) in [
            ("anthropic/claude-sonnet-4.5", "claude-sonnet-4-5"),
            ("openai/gpt-5.5", "gpt-5.5"),
            ("google/gemini-2.5-pro", "gemini-2.5-pro"),
        ] {
            let expected = Price::built_in(own, NEW_YEAR).unwrap();
            assert_eq!(Price::built_in(name, NEW_YEAR), Some(expected), "{name}");
        }
    }

    #[test]
    fn every_row_of_the_table_is_whole() {
        for line in table_lines() {
            assert!(Row::parse(line).is_some(), "{line}");
        }
    }

    #[test]
    fn a_price_changes_on_its_day() {
        let output = |at| {
            Price::built_in("gemini-3.8-flash", at)
                .unwrap()
                .output
                .dollars()
        };
        assert_eq!(output("2026-12-31T23:59:59Z".parse().unwrap()), 3.75);
        assert_eq!(output("2027-01-01T00:00:00Z".parse().unwrap()), 7.5);
    }

    #[test]
    fn an_unknown_model_is_assumed_from_its_family() {
        for (model, relative) in [
            ("claude-sonnet-6-20270301", Some("claude-sonnet-5-6")),
            ("anthropic/Claude-Sonnet-4.5", Some("claude-sonnet-4-5")),
            ("claude-3-haiku", Some("claude-haiku-4-5")),
            ("gemini-flash-latest", Some("gemini-3.8-flash")),
            ("gemini-4-flash-lite-preview", Some("gemini-3.5-flash-lite")),
            ("gemini-4-pro", Some("gemini-3.1-pro-preview")),
            ("gpt-7-pro", Some("gpt-5.5-pro")),
            ("gpt-6.4-sol", Some("gpt-6.2-sol")),
            ("llama-5", None),
        ] {
            assert_eq!(nearest_relative(model), relative, "{model}");
        }
    }

    #[test]
    fn an_assumed_price_has_the_discount_for_the_cache() {
        let cached = Tokens {
            cached_input: 1_000_000,
            ..Tokens::default()
        };
        assert_eq!(
            Price::assumed("claude-sonnet-9", NEW_YEAR)
                .of(cached)
                .dollars(),
            0.1
        );
        assert_eq!(
            Price::assumed("llama-5", NEW_YEAR).of(cached).dollars(),
            1.5
        );
    }
}
