//! Which messages a subscription wants: by tag, or by an SQL92 selector over their properties.

use std::sync::Arc;

use sprocket_protocol::properties::{Properties, TAGS};
use sprocket_protocol::tag_code;
use sprocket_selector::Selector;
use sprocket_settings::BrokerSettings;
use sprocket_store::Filter;

use crate::error::{ErrorKind, Result};

/// Parsed, an expression can take twenty times its length.
const MAX_EXPRESSION_LENGTH: usize = 256 << 10;

pub enum MessageFilter {
    /// Sorted by code.
    Tags(Vec<(i64, String)>),
    Selector(Selector),
}

impl MessageFilter {
    /// `None` for a subscription that takes everything.
    pub(crate) fn parse(kind: &str, expression: &str) -> Result<Option<Arc<Self>>> {
        let unreadable = |cause: &dyn std::fmt::Display| ErrorKind::BadExpression.because(cause);
        let filter = match kind {
            _ if expression.len() > MAX_EXPRESSION_LENGTH => return Err(unreadable(&"the expression is over 256 KiB")),
            "SQL92" => {
                let selector = Selector::parse(expression);
                Self::Selector(selector.map_err(|cause| unreadable(&format_args!("the selector is wrong {cause}")))?)
            }
            "TAG" | "" if expression.trim() == "*" => return Ok(None),
            "TAG" | "" => {
                // Java's trim takes off control characters too, and leaves other scripts' spaces.
                let tags =
                    expression.split("||").map(|tag| tag.trim_matches(|c| c <= ' ')).filter(|tag| !tag.is_empty());
                let mut tags: Vec<_> = tags.map(|tag| (tag_code(tag), tag.to_owned())).collect();
                if tags.is_empty() {
                    return Ok(None);
                }
                tags.sort_unstable();
                tags.dedup();
                tags.shrink_to_fit();
                Self::Tags(tags)
            }
            _ => return Err(unreadable(&format_args!("the expression type {kind:?} is neither TAG nor SQL92"))),
        };
        Ok(Some(Arc::new(filter)))
    }

    pub(crate) fn tags(&self) -> Option<&[(i64, String)]> {
        match self {
            Self::Tags(tags) => Some(tags),
            Self::Selector(_) => None,
        }
    }

    pub(crate) fn check_allowed(&self, settings: &BrokerSettings) -> Result<()> {
        match self {
            // Tools and operators know this error by Apache's words.
            Self::Selector(_) if !settings.enable_property_filter => Err(ErrorKind::Disabled.because(
                "The broker does not support consumer to filter message by SQL92; set enablePropertyFilter=true",
            )),
            _ => Ok(()),
        }
    }
}

impl Filter for MessageFilter {
    fn may_accept(&self, tag_code: i64) -> bool {
        match self {
            Self::Tags(tags) => tags.binary_search_by_key(&tag_code, |(code, _)| *code).is_ok(),
            Self::Selector(_) => true,
        }
    }

    fn accepts(&self, properties: Properties<'_>) -> bool {
        match self {
            Self::Tags(tags) => properties.get(TAGS).is_some_and(|tag| {
                tags.binary_search_by(|(code, wanted)| (*code, wanted.as_str()).cmp(&(tag_code(tag), tag))).is_ok()
            }),
            Self::Selector(selector) => selector.matches(|name| properties.get(name)),
        }
    }
}
