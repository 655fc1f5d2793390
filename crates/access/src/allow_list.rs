//! Sets of IP addresses, written as Apache's `whiteRemoteAddress` or as CIDR blocks.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::str::FromStr;

use ipnet::IpNet;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AllowList {
    text: String,
    ranges: Vec<Range>,
}

/// Apache's `10.0.0.5-20` is no CIDR block, so a pattern is kept as its first and last address.
///
/// Every IPv4 address sorts before every IPv6 address, so a range within one family holds none of the other.
type Range = RangeInclusive<IpAddr>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is no address pattern; write it like 10.0.0.1, 10.0.0.0/8, 10.0.*.*, 10.0.0.1-20 or 10.0.0.{{1,2}}")]
pub struct BadAddress(String);

impl AllowList {
    pub fn contains(&self, address: IpAddr) -> bool {
        self.ranges.iter().any(|range| range.contains(&address.to_canonical()))
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }
}

/// Patterns are separated by commas or semicolons.
impl FromStr for AllowList {
    type Err = BadAddress;

    fn from_str(text: &str) -> Result<Self, BadAddress> {
        let mut all = Vec::new();
        for pattern in patterns(text) {
            all.extend(ranges(pattern).ok_or_else(|| BadAddress(pattern.to_owned()))?);
        }
        Ok(Self { text: text.trim().to_owned(), ranges: all })
    }
}

impl fmt::Display for AllowList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

pub(crate) fn patterns(text: &str) -> impl Iterator<Item = &str> {
    let mut in_braces = false;
    let pieces = text.split(move |c| {
        in_braces = c == '{' || in_braces && c != '}';
        c == ';' || c == ',' && !in_braces
    });
    pieces.map(str::trim).filter(|pattern| !pattern.is_empty())
}

fn ranges(pattern: &str) -> Option<Vec<Range>> {
    if matches!(pattern, "*" | "*.*.*.*" | "*:*:*:*:*:*:*:*") {
        return Some(vec![Ipv4Addr::UNSPECIFIED.into()..=Ipv6Addr::from_bits(u128::MAX).into()]);
    }
    if let Some((head, choices)) = pattern.strip_suffix('}').and_then(|rest| rest.split_once('{')) {
        return choices.split(',').map(|last| single(&format!("{head}{}", last.trim()))).collect();
    }
    let range = match pattern.split_once('/') {
        Some((address, prefix)) => {
            let block = IpNet::new(address.parse().ok()?, prefix.parse().ok()?).ok()?;
            Some(block.network()..=block.broadcast())
        }
        None => single(pattern).or_else(|| span(pattern)),
    };
    Some(vec![range?])
}

fn single(text: &str) -> Option<Range> {
    let address = text.parse::<IpAddr>().ok()?.to_canonical();
    Some(address..=address)
}

/// Fixed parts, then one `*` or `low-high`, then nothing but `*`. Apache ignores other text after the first open
/// part, and so lets in more than the pattern says.
fn span(pattern: &str) -> Option<Range> {
    let (separator, parts, highest) = if pattern.contains(':') { (":", 8, "ffff") } else { (".", 4, "255") };
    let (mut lows, mut highs, mut open) = (Vec::new(), Vec::new(), false);
    for part in pattern.split(separator).map(str::trim) {
        let (low, high) = match part {
            "*" => ("0", highest),
            _ if open => return None,
            _ => part.split_once('-').unwrap_or((part, part)),
        };
        open = part.contains(['*', '-']);
        lows.push(low);
        highs.push(high);
    }
    if open && !pattern.contains("::") && lows.len() < parts {
        lows.resize(parts, "0");
        highs.resize(parts, highest);
    }
    let (low, high): (IpAddr, IpAddr) = (lows.join(separator).parse().ok()?, highs.join(separator).parse().ok()?);
    (low <= high).then_some(low..=high)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_holds_what_it_says_and_no_more() {
        for (pattern, inside, outside) in [
            ("10.0.0.1", "10.0.0.1 ::ffff:10.0.0.1", "10.0.0.10 ::a00:1"),
            ("10.0.0.1, 10.0.0.3;::1", "10.0.0.1 10.0.0.3 ::1", "10.0.0.2"),
            ("10.0.0.{1, 3},10.0.1.7", "10.0.0.1 10.0.0.3 10.0.1.7", "10.0.0.2"),
            ("10.0.0.*", "10.0.0.0 10.0.0.255", "10.0.1.0"),
            ("10.*", "10.0.0.0 10.255.255.255", "11.0.0.0"),
            ("10.0.0.5-20", "10.0.0.5 10.0.0.20", "10.0.0.4 10.0.0.21"),
            ("10.0.1-2.*", "10.0.1.0 10.0.2.255", "10.0.0.255 10.0.3.0"),
            ("10.1.2.3/16", "10.1.0.0 10.1.255.255", "10.2.0.0"),
            ("0.0.0.0/0", "1.2.3.4", "::1"),
            ("fd00::/8", "fd12::1", "fe00:: 10.0.0.1"),
            ("1050::5:600:300c:1-1f", "1050::5:600:300c:1f", "1050::5:600:300c:20"),
            ("1050:0:0:0:5:*", "1050::5:ffff:0:1", "1050::6:0:0:0"),
            ("1050::{1,a}", "1050::a", "1050::2"),
            ("*", "1.2.3.4 ::1", ""),
            (" ", "", "127.0.0.1"),
        ] {
            let list: AllowList = pattern.parse().unwrap();
            for (addresses, expected) in [(inside, true), (outside, false)] {
                for address in addresses.split_whitespace() {
                    assert_eq!(list.contains(address.parse().unwrap()), expected, "{address} in {pattern}");
                }
            }
        }
    }

    #[test]
    fn a_pattern_that_could_be_misread_is_refused() {
        for pattern in
            ["10.0.0", "10.*.0.1", "10.0.0.9-1", "10.0.0.1-256", "10.0.0.0/33", "10.0.0.{}", "host", "1.2.3.4.*"]
        {
            assert_eq!(pattern.parse::<AllowList>(), Err(BadAddress(pattern.into())));
        }
    }
}
