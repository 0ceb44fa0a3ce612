//! Expands and folds the host lists that Slurm, pdsh and clush use, such as `gpu[001-064,070],login1`, and
//! looks nodes up by name.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::net::IpAddr;

use itertools::Itertools;

use super::limits;

#[derive(Debug, thiserror::Error)]
pub enum HostlistError {
    #[error("the list makes more than the limit of {} names", limits::NODES)]
    TooMany,
    #[error("a name is longer than the limit of {} bytes", limits::NAME_BYTES)]
    TooLong,
    #[error("the brackets of `{0}` do not pair up")]
    Unpaired(String),
    #[error("`{0}` is not a rising range such as 001-064")]
    BadRange(String),
}

/// A host name split around its node number.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Numbered<'a> {
    before: &'a str,
    after: &'a str,
    width: usize,
    number: Option<u64>,
}

impl<'a> Numbered<'a> {
    fn of(name: &'a str) -> Self {
        Self::cut(name).unwrap_or(Self { before: name, after: "", width: 0, number: None })
    }

    fn cut(name: &'a str) -> Option<Self> {
        let is_digit = |c: char| c.is_ascii_digit();
        // Digits in the domain are not a node number, but the last digits of an IP address are.
        let counting = name.split('.').next().filter(|label| !label.chars().all(is_digit)).unwrap_or(name);
        let (head, after) = name.split_at_checked(counting.rfind(is_digit)? + 1)?;
        let (before, digits) = head.split_at_checked(head.trim_end_matches(is_digit).len())?;
        Some(Self { before, after, width: digits.len(), number: Some(digits.parse().ok()?) })
    }

    fn digits(&self) -> String {
        self.number.map(|number| format!("{number:00$}", self.width)).unwrap_or_default()
    }

    fn is_followed_by(&self, next: &Self) -> bool {
        let successor = self.number.and_then(|number| number.checked_add(1));
        successor.is_some_and(|successor| format!("{successor:00$}", self.width) == next.digits())
    }
}

/// Orders `gpu9` before `gpu10`.
pub fn order(a: &str, b: &str) -> Ordering {
    Numbered::of(a).cmp(&Numbered::of(b))
}

pub fn fold<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let names = names.into_iter().map(Numbered::of).sorted().dedup().collect_vec();
    let families = names.chunk_by(|a, b| a.number.is_some() && (a.before, a.after) == (b.before, b.after));
    families.map(fold_family).join(",")
}

fn fold_family(family: &[Numbered]) -> String {
    let range = |run: &[Numbered]| match run {
        [first, .., last] => format!("{}-{}", first.digits(), last.digits()),
        _ => run.iter().map(Numbered::digits).collect(),
    };
    let ranges = family.chunk_by(Numbered::is_followed_by).map(range).join(",");
    match family {
        [] => String::new(),
        [only] => format!("{}{ranges}{}", only.before, only.after),
        [first, ..] => format!("{}[{ranges}]{}", first.before, first.after),
    }
}

/// Commas and white space separate the names.
pub fn expand(list: &str) -> Result<Vec<String>, HostlistError> {
    expand_at_most(list, limits::NODES)
}

pub fn expand_at_most(list: &str, most: usize) -> Result<Vec<String>, HostlistError> {
    let mut in_brackets = false;
    let patterns = list.split(|c: char| {
        in_brackets = c == '[' || (in_brackets && c != ']');
        !in_brackets && (c == ',' || c.is_whitespace())
    });
    let mut names = Vec::new();
    for pattern in patterns.filter(|pattern| !pattern.is_empty()) {
        names.extend(expand_pattern(pattern, most - names.len())?);
    }
    Ok(names)
}

fn expand_pattern(pattern: &str, room: usize) -> Result<Vec<String>, HostlistError> {
    if room == 0 {
        return Err(HostlistError::TooMany);
    }
    let unpaired = || HostlistError::Unpaired(pattern.to_owned());
    let mut length = 0;
    let mut lengthen = |more: usize| {
        length += more;
        if length > limits::NAME_BYTES { Err(HostlistError::TooLong) } else { Ok(()) }
    };
    let (mut names, mut rest) = (vec![String::new()], pattern);
    while let Some((before, inside)) = rest.split_once('[') {
        let (ranges, after) = inside.split_once(']').filter(|_| !before.contains(']')).ok_or_else(unpaired)?;
        let numbers = numbers(ranges, room / names.len())?;
        lengthen(before.len() + numbers.iter().map(String::len).max().unwrap_or_default())?;
        names = names.iter().flat_map(|name| numbers.iter().map(move |n| format!("{name}{before}{n}"))).collect();
        rest = after;
    }
    if rest.contains(']') {
        return Err(unpaired());
    }
    lengthen(rest.len())?;
    Ok(names.into_iter().map(|name| name + rest).collect())
}

fn numbers(ranges: &str, room: usize) -> Result<Vec<String>, HostlistError> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        let bounds = low.trim().parse::<u64>().ok().zip(high.trim().parse::<u64>().ok());
        let rising = bounds.filter(|(first, last)| first <= last && low.len() <= 20);
        let (first, last) = rising.ok_or_else(|| HostlistError::BadRange(range.to_owned()))?;
        if last - first >= room.saturating_sub(numbers.len()) as u64 {
            return Err(HostlistError::TooMany);
        }
        numbers.extend((first..=last).map(|number| format!("{number:00$}", low.trim().len())));
    }
    Ok(numbers)
}

/// Names match in any letter case, and `gpu1` matches `gpu1.example`, but `gpu1.a` does not match `gpu1.b`.
#[derive(Default)]
pub(super) struct NameIndex {
    whole: HashMap<String, usize>,
    without_domain: HashMap<String, usize>,
}

impl NameIndex {
    pub fn insert(&mut self, name: &str, at: usize) {
        let name = name.trim().to_lowercase();
        if let Some(short) = without_domain(&name) {
            self.without_domain.entry(short.to_owned()).or_insert(at);
        }
        self.whole.insert(name, at);
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        let name = name.trim().to_lowercase();
        let other_form = || match without_domain(&name) {
            Some(short) => self.whole.get(short),
            None => self.without_domain.get(&name),
        };
        self.whole.get(&name).or_else(other_form).copied()
    }
}

fn without_domain(name: &str) -> Option<&str> {
    let is_host_name = name.parse::<IpAddr>().is_err() && !name.contains(['#', ':', '/']);
    name.split_once('.').filter(|_| is_host_name).map(|(short, _)| short)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn folds_as_slurm_does() {
        let fold = |names: &str| fold(names.split(' '));
        assert_eq!(fold("gpu003 gpu001 gpu002 gpu007 login"), "gpu[001-003,007],login");
        assert_eq!(fold("n9 n10 n11 gpu099 gpu100"), "gpu[099-100],n[9-11]");
        assert_eq!(fold("r1-n1.dc2.example r1-n2.dc2.example"), "r1-n[1-2].dc2.example");
        assert_eq!(fold("127.0.0.2 127.0.0.1 n n1"), "127.0.0.[1-2],n,n1");
        assert_eq!(fold("n99999999999999999999999 né1 né2"), "n99999999999999999999999,né[1-2]");
    }

    #[test]
    fn expands_lists_as_people_type_them() {
        assert_eq!(expand(" a[08-10, 3],b\r\nr[1-2]n[1]\n").unwrap(), ["a08", "a09", "a10", "a3", "b", "r1n1", "r2n1"]);
        for bad in ["a[1", "a]", "a[]", "a[5-1]", "a[x]", "a[0-18446744073709551615]", "a[1-2000]b[1-2000]"] {
            assert!(expand(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn expanding_undoes_folding() {
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..200 {
            let mut name = || {
                let (stem, domain) = (random.choice(["n", "r1n", ""]).unwrap(), random.choice(["", ".a1"]).unwrap());
                format!("{stem}{:01$}{domain}", random.u32(0..13), random.usize(1..4))
            };
            let names: BTreeSet<String> = (0..60).map(|_| name()).collect();
            let folded = fold(names.iter().map(String::as_str));
            assert_eq!(expand(&folded).unwrap().into_iter().collect::<BTreeSet<_>>(), names, "{folded}");
        }
    }
}
