//! The attributes of topics and groups. Tools send changes to them, as `+key` to set one and `-key` to remove one.

use std::collections::BTreeMap;

use serde::Serialize;
use sprocket_protocol::fastjson;

use crate::error::{ErrorKind, Result};

type Attributes = BTreeMap<String, String>;

/// Reads changes of the form `+key=value,-key`.
pub fn parse_attribute_changes(changes: &str) -> Result<Attributes> {
    let parse = |change: &str| match change.split_once('=') {
        Some((key, value)) if key.starts_with('+') => Ok((key.to_owned(), value.to_owned())),
        None if change.starts_with('-') => Ok((change.to_owned(), String::new())),
        _ => Err(ErrorKind::InvalidArgument
            .because(format_args!("an attribute is set by +key=value or removed by -key, not by {change:?}"))),
    };
    changes.split(',').filter(|change| !change.is_empty()).map(parse).collect()
}

/// A key without a sign is set, so that what `mqadmin exportMetadata` wrote can be sent back.
pub(super) fn changed(mut attributes: Attributes, changes: &Attributes) -> Attributes {
    for (key, value) in changes {
        match key.strip_prefix('-') {
            Some(key) => attributes.remove(key),
            None => attributes.insert(key.strip_prefix('+').unwrap_or(key).to_owned(), value.clone()),
        };
    }
    attributes
}

/// A topic's or group's settings stay in memory and go into snapshots, free-form attributes and all.
pub(super) fn check_size(config: &impl Serialize) -> Result<()> {
    const MAX_CONFIG_SIZE: usize = 64 << 10;
    match fastjson::to_vec(config).len() {
        0..=MAX_CONFIG_SIZE => Ok(()),
        size => {
            Err(ErrorKind::InvalidArgument.because(format_args!("the settings take {size} bytes; the limit is 64 KiB")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attributes_that_no_change_names_stay() {
        let of = |pairs: &[(&str, &str)]| pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        let present: Attributes = of(&[("kept", "1"), ("gone", "2"), ("set", "3")]);
        assert_eq!(
            changed(present.clone(), &parse_attribute_changes("+set=a=b,-gone,").unwrap()),
            of(&[("kept", "1"), ("set", "a=b")])
        );
        assert_eq!(changed(Attributes::new(), &present), present);
    }

    #[test]
    fn a_change_needs_its_sign_and_only_a_setting_has_a_value() {
        for changes in ["a=1", "+a", "-a=1"] {
            assert_eq!(parse_attribute_changes(changes).unwrap_err().kind, ErrorKind::InvalidArgument, "{changes}");
        }
    }
}
