//! The kinds of value that settings take, in Kafka's spelling.

use std::time::Duration;

use super::Cleanup;

/// What a setting's value looks like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ValueKind {
    /// One of a few words.
    Word,
    /// `true` or `false`.
    Boolean,
    /// A 32-bit number.
    Int,
    /// A 64-bit number.
    Long,
    /// A number with a fraction.
    Double,
    /// Words with commas between them.
    List,
}

/// Reads and writes values of type `T`.
pub(super) trait Syntax<T> {
    const KIND: ValueKind;

    fn parse(&self, text: &str) -> Option<T>;
    fn show(&self, value: &T) -> String;
    /// Completes "it must be ...".
    fn expected(&self) -> String;
}

pub(super) const fn kind_of<T, S: Syntax<T>>(_: &S, _: fn(&super::LogConfig) -> &T) -> ValueKind {
    S::KIND
}

/// A whole number from the first bound to the second.
pub(super) struct Int(pub i32, pub i32);

impl<T: TryFrom<i32> + ToString> Syntax<T> for Int {
    const KIND: ValueKind = ValueKind::Int;

    fn parse(&self, text: &str) -> Option<T> {
        text.parse().ok().filter(|number| (self.0..=self.1).contains(number))?.try_into().ok()
    }

    fn show(&self, value: &T) -> String {
        value.to_string()
    }

    fn expected(&self) -> String {
        format!("a whole number from {} to {}", self.0, self.1)
    }
}

/// A 64-bit number, from this bound up.
pub(super) struct Long(pub i64);

impl Syntax<u64> for Long {
    const KIND: ValueKind = ValueKind::Long;

    fn parse(&self, text: &str) -> Option<u64> {
        text.parse::<i64>().ok().filter(|&number| number >= self.0)?.try_into().ok()
    }

    fn show(&self, value: &u64) -> String {
        value.min(&(i64::MAX as u64)).to_string()
    }

    fn expected(&self) -> String {
        format!("a whole number from {} to {}", self.0, i64::MAX)
    }
}

/// A 64-bit number, from this bound up. Numbers below zero have special meanings.
pub(super) struct AtLeast(pub i64);

impl Syntax<i64> for AtLeast {
    const KIND: ValueKind = ValueKind::Long;

    fn parse(&self, text: &str) -> Option<i64> {
        text.parse().ok().filter(|&number| number >= self.0)
    }

    fn show(&self, value: &i64) -> String {
        value.to_string()
    }

    fn expected(&self) -> String {
        Long(self.0).expected()
    }
}

/// A number of milliseconds, from this bound up.
pub(super) struct Millis(pub i64);

impl Syntax<Duration> for Millis {
    const KIND: ValueKind = ValueKind::Long;

    fn parse(&self, text: &str) -> Option<Duration> {
        Long(self.0).parse(text).map(Duration::from_millis)
    }

    fn show(&self, value: &Duration) -> String {
        value.min(&super::FOREVER).as_millis().to_string()
    }

    fn expected(&self) -> String {
        format!("a number of milliseconds from {} to {}", self.0, i64::MAX)
    }
}

/// One of these words, in any letter case.
pub(super) struct Word<T: 'static>(pub &'static [(&'static str, T)]);

impl<T: Copy + PartialEq> Syntax<T> for Word<T> {
    const KIND: ValueKind = ValueKind::Word;

    fn parse(&self, text: &str) -> Option<T> {
        self.0.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|&(_, value)| value)
    }

    fn show(&self, value: &T) -> String {
        self.0.iter().find(|(_, known)| known == value).map_or("", |(word, _)| word).into()
    }

    fn expected(&self) -> String {
        format!("one of {}", self.0.iter().map(|&(word, _)| word).collect::<Vec<_>>().join(", "))
    }
}

/// gzip's levels, among which 0 is missing.
pub(super) struct GzipLevel;

impl Syntax<i32> for GzipLevel {
    const KIND: ValueKind = ValueKind::Int;

    fn parse(&self, text: &str) -> Option<i32> {
        Int(-1, 9).parse(text).filter(|&level| level != 0)
    }

    fn show(&self, value: &i32) -> String {
        value.to_string()
    }

    fn expected(&self) -> String {
        "from 1 to 9, or -1 for the default".into()
    }
}

/// `true` or `false`.
pub(super) struct Boolean;

impl Syntax<bool> for Boolean {
    const KIND: ValueKind = ValueKind::Boolean;

    fn parse(&self, text: &str) -> Option<bool> {
        text.to_ascii_lowercase().parse().ok()
    }

    fn show(&self, value: &bool) -> String {
        value.to_string()
    }

    fn expected(&self) -> String {
        "true or false".into()
    }
}

/// A share, from 0 to 1.
pub(super) struct Ratio;

impl Syntax<f64> for Ratio {
    const KIND: ValueKind = ValueKind::Double;

    fn parse(&self, text: &str) -> Option<f64> {
        text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio))
    }

    fn show(&self, value: &f64) -> String {
        format!("{value:?}")
    }

    fn expected(&self) -> String {
        "a number from 0 to 1".into()
    }
}

/// What `S` takes, or -1 for no limit.
pub(super) struct OrUnlimited<S>(pub S);

impl<T, S: Syntax<T>> Syntax<Option<T>> for OrUnlimited<S> {
    const KIND: ValueKind = S::KIND;

    fn parse(&self, text: &str) -> Option<Option<T>> {
        if text == "-1" { Some(None) } else { self.0.parse(text).map(Some) }
    }

    fn show(&self, value: &Option<T>) -> String {
        value.as_ref().map_or("-1".into(), |value| self.0.show(value))
    }

    fn expected(&self) -> String {
        format!("{}, or -1 for no limit", self.0.expected())
    }
}

/// A number of bytes. As in Kafka, any below zero is no limit.
pub(super) struct SizeLimit;

impl Syntax<Option<u64>> for SizeLimit {
    const KIND: ValueKind = ValueKind::Long;

    fn parse(&self, text: &str) -> Option<Option<u64>> {
        text.parse::<i64>().ok().map(|number| number.try_into().ok())
    }

    fn show(&self, value: &Option<u64>) -> String {
        OrUnlimited(Long(0)).show(value)
    }

    fn expected(&self) -> String {
        OrUnlimited(Long(0)).expected()
    }
}

/// A list of `compact` and `delete`.
pub(super) struct Policy;

impl Syntax<Cleanup> for Policy {
    const KIND: ValueKind = ValueKind::List;

    fn parse(&self, text: &str) -> Option<Cleanup> {
        let mut words = text
            .split(',')
            .map(|word| word.trim().to_ascii_lowercase())
            .filter(|_| !text.is_empty());
        words.try_fold(Cleanup { delete: false, compact: false }, |policy, word| {
            match word.as_str() {
                "delete" => Some(Cleanup { delete: true, ..policy }),
                "compact" => Some(Cleanup { compact: true, ..policy }),
                _ => None,
            }
        })
    }

    fn show(&self, policy: &Cleanup) -> String {
        let words = [policy.compact.then_some("compact"), policy.delete.then_some("delete")];
        words.into_iter().flatten().collect::<Vec<_>>().join(",")
    }

    fn expected(&self) -> String {
        "delete, compact, both with a comma between, or empty to keep everything".into()
    }
}
