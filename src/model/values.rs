//! Values that several documents share, each in the spellings that people use for it.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;
use std::time::Duration;

use globset::{GlobBuilder, GlobMatcher};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, SpanRelativeTo, Timestamp};
use serde::de::{self, Deserialize, Deserializer, IntoDeserializer, SeqAccess, Visitor};

/// With `is_path`, a `*` stops at a slash.
pub fn glob(text: &str, is_path: bool) -> Result<GlobMatcher, String> {
    // Far past these, compiling one overflows the stack or panics.
    if text.len() > 1000 || text.matches('{').count() > 20 {
        return Err(
            "a pattern can have at most 1,000 bytes and 20 pairs of braces; make it several".into(),
        );
    }
    let glob = GlobBuilder::new(text).literal_separator(is_path).build();
    Ok(glob
        .map_err(|error| format!("`{text}` is not a glob: {}", error.kind()))?
        .compile_matcher())
}

/// Deserializes a type through its `FromStr`.
macro_rules! from_text {
    ($($name:ty),+) => {$(
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str($crate::model::values::Parsed(std::marker::PhantomData))
            }
        }
    )+};
}
pub(crate) use from_text;

/// Declares an enum whose variants are written as words, in any case.
macro_rules! keywords {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name { $($(#[$variant_meta])* $variant),+ }

        impl $name {
            pub fn word(self) -> &'static str {
                match self { $(Self::$variant => $word),+ }
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;
            fn from_str(text: &str) -> Result<Self, String> {
                match text.trim().to_lowercase().as_str() {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(format!("`{text}` is not one of {}", [$($word),+].join(", "))),
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.pad(self.word())
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.word())
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string", "enum": [$($word),+]})
            }
        }

        $crate::model::values::from_text!($name);
    };
}
pub(crate) use keywords;

/// Parses inside the visitor, where the YAML reader still knows which line it is on.
pub struct Parsed<T>(pub PhantomData<T>);

impl<T: FromStr<Err: fmt::Display>> Visitor<'_> for Parsed<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a single value")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}

from_text!(Span, Bytes, Cpus, Moment, Pattern);

/// A list, for which one value or none may stand.
#[derive(Debug, Clone, PartialEq)]
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> std::ops::Deref for List<T> {
    type Target = [T];
    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for List<T> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list such as [a, b], or one value in quotes")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        match text.trim() {
            "" => Ok(self),
            _ => Ok(Self(vec![T::deserialize(text.into_deserializer())?])),
        }
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Self, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            self.0.push(item);
        }
        Ok(self)
    }
}

/// A length of time: `90s`, `30 minutes`, `1h30m`, `1.5h`, `PT30M`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let ambiguous = text.contains(':');
        let span = text
            .trim()
            .to_lowercase()
            .parse::<jiff::Span>()
            .ok()
            .filter(|_| !ambiguous);
        span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok())
            .filter(|duration| {
                duration.is_positive() && *duration <= SignedDuration::from_hours(366 * 24)
            })
            .map(|duration| Self(duration.unsigned_abs()))
            .ok_or_else(|| {
                format!(
                    "`{text}` is not a length of time; write it with a unit, such as 90s, 30m or 2h"
                )
            })
    }
}

impl fmt::Display for Span {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{:#}",
            SignedDuration::try_from(self.0).unwrap_or(SignedDuration::MAX)
        )
    }
}

/// An amount of memory or disk: `512m`, `4g`, `1.5 GiB`. Units are powers of 1024, as Docker's are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bytes(pub i64);

impl FromStr for Bytes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let amount = lower.trim_end_matches(['i', 'b']);
        [('m', 20), ('g', 30), ('t', 40)]
            .into_iter()
            .find_map(|(unit, shift)| {
                Some(
                    amount.strip_suffix(unit)?.trim().parse::<f64>().ok()?
                        * (1_i64 << shift) as f64,
                )
            })
            .filter(|bytes| bytes.is_finite() && *bytes >= f64::from(16 << 20))
            .map(|bytes| Self(bytes as i64))
            .ok_or_else(|| format!("`{text}` is not a size of 16m or more; write it as 512m or 4g"))
    }
}

/// A number of cores: `2`, `0.5`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cpus {
    pub billionths: i64,
}

impl FromStr for Cpus {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().parse::<f64>() {
            Ok(cores) if cores.is_finite() && cores >= 0.1 => Ok(Self {
                billionths: (cores * 1e9).round() as i64,
            }),
            _ => Err(format!(
                "`{text}` is not a number of cores of 0.1 or more; write it as 2 or 0.5"
            )),
        }
    }
}

/// A point in time. Without an offset or a zone it is in UTC, so that every machine agrees.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Moment(pub Timestamp);

impl FromStr for Moment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let in_utc = || {
            text.trim_end_matches(" UTC")
                .parse::<jiff::civil::DateTime>()?
                .to_zoned_datetime(TimeZone::UTC)
        };
        let moment = match text.contains('[') {
            true => text
                .parse::<jiff::ZonedDateTime>()
                .map(|zoned| zoned.timestamp()),
            false => text
                .parse::<Timestamp>()
                .or_else(|_| in_utc().map(|zoned| zoned.timestamp())),
        };
        moment.map(Self).map_err(|_| {
            format!(
                "`{text}` is not a date that reads only one way; write 2027-01-31 or 2027-01-31T09:00+01:00"
            )
        })
    }
}

/// A glob over repo paths. `*` stays within a folder, `**` crosses folders, and a folder means all in it.
#[derive(Debug, Clone)]
pub struct Pattern {
    glob: GlobMatcher,
    /// How much of its start has no wildcard, and so must be the start of any path that it matches.
    plain: usize,
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let path: super::names::RepoPath = text.trim().parse()?;
        if path.starts_with('!') {
            return Err(format!(
                "`{text}`: a pattern cannot exclude; list the paths to include"
            ));
        }
        Ok(Self {
            plain: path.find(['*', '?', '[', '{', '\\']).unwrap_or(path.len()),
            glob: glob(if path.is_empty() { "**" } else { &path }, true)?,
        })
    }
}

impl Pattern {
    pub fn as_str(&self) -> &str {
        self.glob.glob().glob()
    }

    pub fn matches(&self, path: &str) -> bool {
        let text = self.as_str();
        if self.plain == text.len() {
            return super::layout::is_within(path, text);
        }
        let names_a_folder = || !text.rsplit('/').next().unwrap_or_default().contains('*');
        let is_in_a_match = || {
            path.match_indices('/')
                .any(|(end, _)| self.glob.is_match(&path[..end]))
        };
        path.starts_with(&text[..self.plain])
            && (self.glob.is_match(path) || names_a_folder() && is_in_a_match())
    }
}

impl List<String> {
    /// As a command line. One string with spaces in it is for the shell.
    pub fn as_argv(&self) -> Vec<String> {
        match &self[..] {
            [line] if line.contains(char::is_whitespace) => {
                vec!["sh".into(), "-c".into(), line.clone()]
            }
            argv => argv.to_vec(),
        }
    }
}

impl List<Pattern> {
    pub fn matches(&self, path: &str) -> bool {
        self.iter().any(|pattern| pattern.matches(path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_of_time_needs_a_unit() {
        for text in ["90m", "1h30m", "1h 30m", "90 Minutes", "1.5h", "PT1H30M"] {
            assert_eq!(text.parse(), Ok(Span(Duration::from_secs(5400))), "{text}");
        }
        for text in ["90", "1:30", "01:30:00", "-5m", "0s", "soon", "1 month"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }

    #[test]
    fn memory_needs_a_unit() {
        for text in ["1.5g", "1536m", "1.5 GiB", "1.5GB"] {
            assert_eq!(text.parse(), Ok(Bytes(3 << 29)), "{text}");
        }
        assert!("4096".parse::<Bytes>().is_err());
    }

    #[test]
    fn an_ambiguous_date_is_refused() {
        for text in [
            "2027-01-02",
            "2027-01-02 00:00",
            "2027-01-02T01:00+01:00",
            "2027-01-02T01:00[Europe/Paris]",
        ] {
            assert_eq!(
                text.parse::<Moment>().unwrap().0.to_string(),
                "2027-01-02T00:00:00Z",
                "{text}"
            );
        }
        assert!("01/02/2027".parse::<Moment>().is_err());
    }

    #[test]
    fn a_folder_matches_what_is_in_it_and_a_star_does_not_cross_folders() {
        let matches = |pattern: &str, path| pattern.parse::<Pattern>().unwrap().matches(path);
        assert!(
            matches("./docs/", "docs/a/b.md")
                && matches("docs/**", "docs/a/b.md")
                && matches("*.md", "a.md")
        );
        assert!(
            !matches("docs", "docs2/a.md")
                && !matches("*.md", "docs/a.md")
                && !matches("docs/*", "docs/a/b")
        );
    }
}
