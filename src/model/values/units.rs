//! Lengths of time, sizes, numbers of cores and dates.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, SpanRelativeTo, Timestamp};

use super::from_text;

const MAX_SPAN: SignedDuration = SignedDuration::from_hours(366 * 24);
const MIN_BYTES: f64 = (16 << 20) as f64;

from_text!(Span, Bytes, Cpus, Moment);

/// A length of time: `90s`, `30 minutes`, `1h30m`, `1.5h`, `PT30M`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match parse_duration(text) {
            Some(duration) if duration.is_positive() && duration <= MAX_SPAN => {
                Ok(Self(duration.unsigned_abs()))
            }
            _ => Err(format!(
                "`{text}` is not a length of time; write it with a unit, such as 90s, 30m or 2h"
            )),
        }
    }
}

fn parse_duration(text: &str) -> Option<SignedDuration> {
    // `1:30` could mean 90 minutes or 90 seconds.
    if text.contains(':') {
        return None;
    }
    let span: jiff::Span = text.trim().to_lowercase().parse().ok()?;
    span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()
}

impl fmt::Display for Span {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let duration = SignedDuration::try_from(self.0).unwrap_or(SignedDuration::MAX);
        write!(formatter, "{duration:#}")
    }
}

/// An amount of memory or disk: `512m`, `4g`, `1.5 GiB`. Units are powers of 1024, as Docker's are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bytes(pub i64);

impl FromStr for Bytes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match parse_size(text) {
            Some(bytes) if bytes.is_finite() && bytes >= MIN_BYTES => Ok(Self(bytes as i64)),
            _ => Err(format!(
                "`{text}` is not a size of 16m or more; write it as 512m or 4g"
            )),
        }
    }
}

fn parse_size(text: &str) -> Option<f64> {
    let lower = text.trim().to_lowercase();
    let mut characters = lower.trim_end_matches(['i', 'b']).chars();
    let unit: i64 = match characters.next_back()? {
        'm' => 1 << 20,
        'g' => 1 << 30,
        't' => 1 << 40,
        _ => return None,
    };
    let number: f64 = characters.as_str().trim().parse().ok()?;
    Some(number * unit as f64)
}

/// A number of cores: `2`, `0.5`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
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
        parse_timestamp(text).map(Self).ok_or_else(|| {
            format!(
                "`{text}` is not a date that reads only one way; \
                 write 2027-01-31 or 2027-01-31T09:00+01:00"
            )
        })
    }
}

fn parse_timestamp(text: &str) -> Option<Timestamp> {
    let names_a_zone = text.contains('[');
    if names_a_zone {
        return Some(text.parse::<jiff::ZonedDateTime>().ok()?.timestamp());
    }
    if let Ok(timestamp) = text.parse() {
        return Some(timestamp);
    }
    let time: jiff::civil::DateTime = text.trim_end_matches(" UTC").parse().ok()?;
    Some(time.to_zoned_datetime(TimeZone::UTC).ok()?.timestamp())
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
}
