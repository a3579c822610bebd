//! The hours of the week in which a target may be changed.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::{Date, Time};

use super::calendar::{TimeRange, Zone};
use super::values::from_text;

const DAY_NAMES: [&str; 7] = [
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
];

/// A change of the clocks can take all of one week's window away, so two weeks are searched.
const DAYS_SEARCHED: usize = 16;

/// Such as `Sat 02:00-05:00 Europe/Paris`. One that ends before it starts runs past midnight.
#[derive(Debug, Clone)]
pub struct Window {
    text: String,
    /// The days on which it opens, from Monday.
    days: [bool; 7],
    opens: Time,
    closes: Time,
    zone: Option<Zone>,
}

from_text!(Window);

impl Window {
    /// The first moment from `now` on at which it is open.
    pub fn next_open(&self, now: Timestamp, default: &Zone) -> Option<Timestamp> {
        let zone = self.zone.as_ref().unwrap_or(default);
        let mut date = zone.at(now).date().yesterday().ok()?;
        for _ in 0..DAYS_SEARCHED {
            if let Some(range) = self.range_on(date, zone)
                && range.end > now.max(range.start)
            {
                return Some(now.max(range.start));
            }
            date = date.tomorrow().ok()?;
        }
        None
    }

    fn range_on(&self, date: Date, zone: &Zone) -> Option<TimeRange> {
        if !self.days[date.weekday().to_monday_zero_offset() as usize] {
            return None;
        }
        let mut last_date = date;
        if self.closes <= self.opens {
            last_date = date.tomorrow().ok()?;
        }
        Some(TimeRange {
            start: zone.first_moment_from(date, self.opens)?,
            end: zone.first_moment_from(last_date, self.closes)?,
        })
    }
}

impl FromStr for Window {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = |cause: &str| {
            format!(
                "`{text}` is not a window ({cause}); write it as \"Sat 02:00-05:00\" or \
                 \"Mon-Fri 18:00-06:00 Europe/Paris\""
            )
        };
        let plain = text
            .replace(['\u{2013}', '\u{2014}'], "-")
            .replace(" - ", "-");
        let words: Vec<&str> = plain.split_whitespace().collect();
        let position = words.iter().position(|word| word.contains(':'));
        let position = position.ok_or_else(|| invalid("it has no hours"))?;
        let days = parse_days(&words[..position].join(","));
        let days = days.ok_or_else(|| invalid("its days are not days of the week"))?;
        let (opens, closes) = words[position].split_once('-').unwrap_or_default();
        let (Some(opens_at), Some(closes_at)) = (parse_time(opens), parse_time(closes)) else {
            return Err(invalid("its hours are not HH:MM-HH:MM"));
        };
        if opens_at == closes_at && closes != "24:00" {
            return Err(invalid("it closes as it opens, so it is never open"));
        }
        let zone = match words[position + 1..] {
            [] => None,
            [name] => Some(name.parse()?),
            _ => return Err(invalid("only a time zone may follow its hours")),
        };
        Ok(Self {
            text: words.join(" "),
            days,
            opens: opens_at,
            closes: closes_at,
            zone,
        })
    }
}

impl fmt::Display for Window {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

/// With no days it is open every day.
fn parse_days(list: &str) -> Option<[bool; 7]> {
    if list.is_empty() || list.eq_ignore_ascii_case("daily") {
        return Some([true; 7]);
    }
    let mut days = [false; 7];
    for item in list.split(',').filter(|item| !item.is_empty()) {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let mut day = parse_day(first)?;
        let last = parse_day(last)?;
        days[day] = true;
        while day != last {
            day = (day + 1) % 7;
            days[day] = true;
        }
    }
    days.contains(&true).then_some(days)
}

fn parse_day(word: &str) -> Option<usize> {
    let word = word.to_lowercase();
    let is_meant = |name: &&str| word.len() >= 3 && name.starts_with(&word);
    DAY_NAMES.iter().position(is_meant)
}

fn parse_time(text: &str) -> Option<Time> {
    if text == "24:00" {
        return Some(Time::midnight());
    }
    let (hour, minute) = text.split_once(':')?;
    Time::new(hour.parse().ok()?, minute.parse().ok()?, 0, 0).ok()
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    fn next_open(window: &str, now: &str) -> String {
        let window: Window = window.parse().unwrap();
        let next = window.next_open(now.parse().unwrap(), &Zone::default());
        next.unwrap().to_string()
    }

    #[test]
    fn a_window_opens_on_its_days_and_may_run_past_midnight() {
        let friday_noon = "2027-01-01T12:00:00Z";
        assert_eq!(
            next_open("Sat 02:00-05:00 Europe/Paris", friday_noon),
            "2027-01-02T01:00:00Z"
        );
        assert_eq!(
            next_open("mon, Wednesday 9:00 \u{2013} 17:00", friday_noon),
            "2027-01-04T09:00:00Z"
        );
        assert_eq!(next_open("Thu 22:00-13:00", friday_noon), friday_noon);
        assert_eq!(
            next_open("Thu 22:00-12:00", friday_noon),
            "2027-01-07T22:00:00Z"
        );
        assert_eq!(next_open("Thu-Sun 00:00-24:00", friday_noon), friday_noon);
    }

    #[test]
    fn a_window_that_never_opens_or_cannot_be_read_is_refused() {
        for text in [
            "02:00-02:00",
            "Sat",
            ", 02:00-03:00",
            "Sa 1:00-2:00",
            "02:00-25:00",
        ] {
            assert!(text.parse::<Window>().is_err(), "{text}");
        }
    }

    #[test]
    fn through_a_year_of_clock_changes_it_is_open_exactly_when_the_wall_clock_says() {
        let window: Window = "Sun 01:30-02:30 Europe/Paris".parse().unwrap();
        let paris: Zone = "Europe/Paris".parse().unwrap();
        let mut now: Timestamp = "2027-01-01T00:00:00Z".parse().unwrap();
        let mut open_minutes = 0;
        for _ in 0..365 * 24 * 4 {
            if window.next_open(now, &Zone::default()) == Some(now) {
                let on_the_wall = paris.at(now).strftime("%a %H:%M").to_string();
                assert!(("Sun 01:30".."Sun 02:30").contains(&&*on_the_wall), "{now}");
                open_minutes += 15;
            }
            now += SignedDuration::from_mins(15);
        }
        // In March the clocks skip its second half.
        assert_eq!(open_minutes, 52 * 60 - 30);
    }
}
