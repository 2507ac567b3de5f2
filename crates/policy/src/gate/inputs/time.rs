//! Sorting moments into classes, by the calendar and the clock of one zone.

use std::ops::RangeInclusive;

use jiff::{
    civil::{Date, DateTime},
    tz::{TimeZone, TimeZoneDatabase},
};
use macp_types::{
    Pointer, Problems, Quoted, Timestamp,
    gate::{Day, TimeClass, TimeInput},
    intended,
};

const MINUTES_PER_DAY: u16 = 24 * 60;

pub(super) struct Calendar {
    zone: Option<TimeZone>,
    classes: Vec<Period>,
}

struct Period {
    name: String,
    days: Vec<Day>,
    /// In minutes from midnight.
    hours: Option<(u16, u16)>,
    dates: Vec<RangeInclusive<Date>>,
}

impl Calendar {
    pub(super) fn compile(input: &TimeInput, path: &Pointer, problems: &mut Problems) -> Self {
        let zones = TimeZoneDatabase::bundled();
        let zone = zones.get(&input.zone).ok().filter(|zone| !zone.is_unknown());
        if zone.is_none() {
            let names: Vec<_> = zones.available().map(|name| name.to_string()).collect();
            let meant = intended(&input.zone, names.iter().map(String::as_str));
            let hint = meant.map_or(", such as Europe/Berlin".to_owned(), |name| {
                format!("; did you mean {}?", Quoted(name))
            });
            problems.add(path.join("zone"), format!("is not an IANA time zone{hint}"));
        }
        let classes = input.classes.iter().enumerate().map(|(number, class)| {
            Period::compile(class, &path.join("classes").join(number), problems)
        });
        Self { classes: classes.collect(), zone }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &String> {
        self.classes.iter().map(|class| &class.name)
    }

    pub(super) fn class_of(&self, moment: Timestamp) -> Option<&str> {
        let local =
            self.zone.as_ref()?.to_datetime(jiff::Timestamp::from_millisecond(moment.0).ok()?);
        self.classes.iter().find(|class| class.holds(local)).map(|class| class.name.as_str())
    }
}

impl Period {
    fn compile(class: &TimeClass, path: &Pointer, problems: &mut Problems) -> Self {
        let hours = class.hours.as_deref().and_then(parse_hours);
        problems.require(
            hours.is_some() == class.hours.is_some(),
            path.join("hours"),
            "must be two different times of day, such as 09:00-17:00",
        );
        let dates = class.dates.iter().enumerate().filter_map(|(index, text)| {
            let dates = parse_dates(text);
            problems.require(
                dates.is_some(),
                path.join("dates").join(index),
                "must be a date, or a first and a last one as in 2030-12-23..2031-01-02",
            );
            dates
        });
        Self { name: class.name.clone(), days: class.days.clone(), hours, dates: dates.collect() }
    }

    fn holds(&self, local: DateTime) -> bool {
        let day = Day::ALL.get(usize::from(local.weekday().to_monday_zero_offset().unsigned_abs()));
        let minute =
            u16::from(local.hour().unsigned_abs()) * 60 + u16::from(local.minute().unsigned_abs());
        let is_in_hours = |(start, end): (u16, u16)| {
            if start < end {
                (start..end).contains(&minute)
            } else {
                !(end..start).contains(&minute)
            }
        };
        (self.days.is_empty() || day.is_some_and(|day| self.days.contains(day)))
            && self.hours.is_none_or(is_in_hours)
            && (self.dates.is_empty()
                || self.dates.iter().any(|dates| dates.contains(&local.date())))
    }
}

fn parse_hours(text: &str) -> Option<(u16, u16)> {
    let minutes = |time: &str| {
        let (hour, minute) = time.trim().split_once(':').filter(|(_, minute)| minute.len() == 2)?;
        let (hour, minute): (u8, u8) = (hour.parse().ok()?, minute.parse().ok()?);
        Some(u16::from(hour) * 60 + u16::from(minute))
            .filter(|all| minute < 60 && *all <= MINUTES_PER_DAY)
    };
    let (start, end) = text.split_once('-')?;
    Some((minutes(start)?, minutes(end)?))
        .filter(|(start, end)| start != end && *start < MINUTES_PER_DAY)
}

fn parse_dates(text: &str) -> Option<RangeInclusive<Date>> {
    // The parser would also take a time, and drop it.
    let date =
        |text: &str| text.trim().parse().ok().filter(|date: &Date| date.to_string() == text.trim());
    let (first, last) = text.split_once("..").unwrap_or((text, text));
    Some(date(first)?..=date(last)?).filter(|dates| !dates.is_empty())
}
