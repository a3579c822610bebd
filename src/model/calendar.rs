//! Time zones, days and months, and the timetable of a task that repeats.

use std::fmt;
use std::str::FromStr;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::civil::Date;
use jiff::civil::Time;
use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{Timestamp, ToSpan, ZonedDateTime};

use super::values::from_text;

#[derive(Debug, Clone)]
pub struct Zone(TimeZone);

#[derive(Debug, Clone)]
pub struct Schedule {
    cron: Cron,
    /// If it is `None`, the config's time zone applies.
    pub zone: Option<Zone>,
}

/// The times from `start` up to, but not including, `end`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TimeRange {
    pub start: Timestamp,
    pub end: Timestamp,
}

/// The days from `first` to `last`, with both included.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Days {
    pub first: Date,
    pub last: Date,
}

/// A calendar month, which is written as `2027-01`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Month {
    first_day: Date,
}

from_text!(Zone, Schedule, Month);

impl TimeRange {
    pub fn contains(self, time: Timestamp) -> bool {
        (self.start..self.end).contains(&time)
    }
}

impl Days {
    pub fn ending_on(last: Date, count: u16) -> Self {
        let first = last.checked_sub((i32::from(count) - 1).days());
        Self {
            first: first.unwrap_or(Date::MIN),
            last,
        }
    }
}

impl Month {
    pub fn of(date: Date) -> Self {
        Self {
            first_day: date.first_of_month(),
        }
    }

    pub fn days(self) -> Days {
        Days {
            first: self.first_day,
            last: self.first_day.last_of_month(),
        }
    }
}

impl FromStr for Month {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let month = text.trim();
        match format!("{month}-01").parse::<Date>() {
            Ok(first_day) if month.len() == "YYYY-MM".len() => Ok(Self { first_day }),
            _ => Err(format!(
                "`{text}` is not a month; write it as YYYY-MM, such as 2027-01"
            )),
        }
    }
}

impl fmt::Display for Month {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.first_day.strftime("%Y-%m"))
    }
}

impl Zone {
    pub fn at(&self, time: Timestamp) -> ZonedDateTime {
        time.to_zoned_datetime(self.0.clone())
    }

    /// The day that `time` is in.
    pub fn day(&self, time: Timestamp) -> TimeRange {
        let date = self.at(time).date();
        TimeRange {
            start: self.start_of(date),
            end: self.start_of(date.tomorrow().unwrap_or(date)),
        }
    }

    /// The calendar month that `time` is in.
    pub fn month(&self, time: Timestamp) -> TimeRange {
        self.range_of(self.month_of(time).days())
    }

    pub fn month_of(&self, time: Timestamp) -> Month {
        Month::of(self.at(time).date())
    }

    /// When these days begin and end in this zone.
    pub fn range_of(&self, days: Days) -> TimeRange {
        TimeRange {
            start: self.start_of(days.first),
            end: self.start_of(days.last.tomorrow().unwrap_or(days.last)),
        }
    }

    /// A time for people to read. The date is left out if it is today.
    pub fn describe(&self, time: Timestamp, now: Timestamp) -> String {
        let is_today = self.at(time).date() == self.at(now).date();
        let format = if is_today {
            "%H:%M %Z"
        } else {
            "%Y-%m-%d %H:%M %Z"
        };
        self.at(time).strftime(format).to_string()
    }

    /// When the clocks first show this time, or jump past it.
    pub fn first_moment_from(&self, date: Date, time: Time) -> Option<Timestamp> {
        let candidates = self.0.to_ambiguous_timestamp(date.to_datetime(time));
        let earlier = candidates.earlier().ok()?;
        if self.at(earlier).time() == time {
            return Some(earlier);
        }
        let jump = self.0.following(earlier).next()?;
        Some(jump.timestamp())
    }

    fn start_of(&self, date: Date) -> Timestamp {
        date.to_zoned_datetime(self.0.clone())
            .map_or(Timestamp::MAX, |midnight| midnight.timestamp())
    }
}

impl Default for Zone {
    fn default() -> Self {
        Self(TimeZone::UTC)
    }
}

impl FromStr for Zone {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Not the system's zones: whether a config is valid must be the same on every machine.
        let zone = TimeZoneDatabase::bundled().get(text.trim());
        zone.map(Self).map_err(|_| {
            format!("`{text}` is not a time zone; write one such as UTC or Europe/Paris")
        })
    }
}

impl Schedule {
    pub fn next_after(&self, time: Timestamp, default: &Zone) -> Option<Timestamp> {
        let time = Timestamp::from_second(time.as_second()).ok()?;
        let from = self.zone.as_ref().unwrap_or(default).at(time);
        self.cron
            .find_next_occurrence(&from, false)
            .ok()
            .map(|slot| slot.timestamp())
    }
}

impl FromStr for Schedule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut words: Vec<&str> = text.split_whitespace().collect();
        let zone = take_zone(&mut words);
        let line = words.join(" ");
        let line = match line.to_lowercase().trim_start_matches('@') {
            "hourly" => "0 * * * *",
            "daily" => "0 0 * * *",
            "weekly" => "0 0 * * 1",
            "monthly" => "0 0 1 * *",
            _ => &line,
        };
        let invalid = |cause: &str| {
            format!(
                "`{text}` is not a schedule ({cause}); write hourly, daily, weekly, \
                 or five cron fields as in \"30 2 * * 1-5 Europe/Paris\""
            )
        };
        let parser = CronParser::builder()
            .seconds(Seconds::Disallowed)
            .year(Year::Disallowed)
            // As Vixie cron does, a job at set hours runs once however the clocks change.
            .fixed_time_rule(FixedTimeRule::NoWildcard);
        let cron = parser
            .build()
            .parse(line)
            .map_err(|error| invalid(error.to_string().trim_end_matches('.')))?;
        let schedule = Self {
            cron,
            zone: zone.map(str::parse).transpose()?,
        };
        schedule
            .next_after(Timestamp::UNIX_EPOCH, &Zone::default())
            .ok_or_else(|| invalid("no date matches it"))?;
        Ok(schedule)
    }
}

/// Takes the zone out of a schedule's words: a leading `TZ=`, or a name after the last field.
fn take_zone<'a>(words: &mut Vec<&'a str>) -> Option<&'a str> {
    let first: &'a str = words.first()?;
    if let Some(zone) = first.strip_prefix("CRON_TZ=").or(first.strip_prefix("TZ=")) {
        words.remove(0);
        return Some(zone);
    }
    // A timetable is one word, such as `daily`, or five cron fields.
    let has_extra_word = matches!(words.len(), 2 | 6);
    if has_extra_word && words.last()?.starts_with(char::is_alphabetic) {
        return words.pop();
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slots(schedule: &str, from: &str, count: usize) -> String {
        let schedule: Schedule = schedule.parse().unwrap();
        let next = |time: &Timestamp| schedule.next_after(*time, &"Asia/Tokyo".parse().unwrap());
        let times = std::iter::successors(from.parse().ok(), next)
            .skip(1)
            .take(count);
        times
            .map(|time| time.strftime("%d %H:%M").to_string())
            .collect::<Vec<_>>()
            .join(", ")
    }

    #[test]
    fn a_time_that_the_clocks_skip_or_repeat_runs_once() {
        let nightly = "30 2 * * * Europe/Paris";
        assert_eq!(
            slots(nightly, "2027-03-27T00:00Z", 3),
            "27 01:30, 28 01:00, 29 00:30"
        );
        assert_eq!(
            slots(nightly, "2027-10-30T00:00Z", 3),
            "30 00:30, 31 00:30, 01 01:30"
        );
    }

    #[test]
    fn an_hourly_task_keeps_to_real_hours_when_the_clocks_change() {
        for (from, expected) in [
            ("2027-03-27T23:30Z", "28 00:00, 28 01:00, 28 02:00"),
            ("2027-10-30T23:30Z", "31 00:00, 31 01:00, 31 02:00"),
        ] {
            assert_eq!(slots("Hourly Europe/Paris", from, 3), expected);
        }
    }

    #[test]
    fn the_zone_is_the_schedules_own_or_else_the_configs() {
        for (schedule, expected) in [
            ("daily", "01 15:00"),
            ("@weekly utc", "04 00:00"),
            ("CRON_TZ=America/New_York 0 9 * * MON-FRI", "01 14:00"),
            ("0 9 * * Sat", "02 00:00"),
        ] {
            assert_eq!(
                slots(schedule, "2027-01-01T00:00:00.5Z", 1),
                expected,
                "{schedule}"
            );
        }
    }

    #[test]
    fn a_line_that_can_never_run_is_refused() {
        for text in [
            "61 * * * *",
            "* * * *",
            "0 0 30 2 *",
            "0 0 0 * * *",
            "daily Mars/Olympus",
            "nightly",
            "",
        ] {
            assert!(text.parse::<Schedule>().is_err(), "{text}");
        }
    }
}
