//! Reading a broker's topics or consumer groups in pages, as a whole table may not fit a frame.
//!
//! Apache 5.4 and later page by position, and start again when the table changes. Sprocket does too, but also takes the
//! name to go on after, which no change disturbs. Older brokers ignore the request's fields, and send the whole table.

use crate::bodies::{DataVersion, GroupTable, TopicTable};
use crate::requests::{GetAllGroups, GetAllTopics, GroupPage, TopicPage};
use crate::{Name, fastjson};

/// The most entries that Apache's clients ask for, and its brokers give, by default.
pub const PAGE_SIZE: u32 = 2000;
/// After this many, the table is asked for whole.
const MAX_RESTARTS: u32 = 3;

/// Which page is wanted. The default is the whole table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PageQuery {
    /// How many entries come before it. It counts only while the table has `version`.
    pub position: Option<u32>,
    pub version: Option<DataVersion>,
    pub max_entries: Option<u32>,
    /// It takes the place of `position`.
    pub after: Option<Name>,
}

/// Where a reply stands in its table.
#[derive(Clone, Debug, Default)]
pub struct PageInfo {
    version: DataVersion,
    entries: usize,
    last: Option<Name>,
    total: Option<u32>,
    has_more: Option<bool>,
}

/// Calls `fetch` for each page of a table, and returns what it made of them.
pub async fn read_pages<T, E, F>(mut fetch: impl FnMut(PageQuery) -> F) -> Result<Vec<T>, E>
where
    F: Future<Output = Result<(PageInfo, T), E>>,
{
    let first = PageQuery { position: Some(0), max_entries: Some(PAGE_SIZE), ..PageQuery::default() };
    let (mut query, mut pages, mut restarts, mut table) = (first.clone(), Vec::new(), 0, None);
    loop {
        let (PageInfo { version, entries, last, total, has_more }, page) = fetch(query.clone()).await?;
        let (Some(position), Some(total)) = (query.position, total) else { return Ok(vec![page]) };
        let position = position.saturating_add(entries as u32);
        let (is_last, follows_on) = match has_more {
            Some(has_more) => (!has_more, !has_more || last > query.after),
            // Apache changes the table a moment before its version, so the total is compared too.
            None => {
                let is_same_table = *table.get_or_insert((version, total)) == (version, total);
                (position >= total, is_same_table && (entries > 0 || position >= total))
            }
        };
        if !follows_on {
            (pages, table) = (Vec::new(), None);
            restarts += 1;
            query = if restarts < MAX_RESTARTS { first.clone() } else { PageQuery::default() };
            continue;
        }
        pages.push(page);
        if is_last {
            return Ok(pages);
        }
        query = PageQuery { position: Some(position), version: Some(version), after: last, ..first };
    }
}

/// Topics and groups are paged alike, under other names on the wire.
macro_rules! paged {
    ($request:ident, $page:ident, $table:ident.$entries:ident) => {
        impl From<PageQuery> for $request {
            fn from(PageQuery { position, version, max_entries, after }: PageQuery) -> Self {
                let version = version.map(|version| String::from_utf8_lossy(&fastjson::to_vec(&version)).into());
                Self { position, version, max_entries, after: after.map(|name| name.to_string()) }
            }
        }

        /// A version that cannot be read is no table's.
        impl From<$request> for PageQuery {
            fn from($request { position, version, max_entries, after }: $request) -> Self {
                let version = version.and_then(|version| fastjson::from_slice(version.as_bytes()).ok());
                Self { position, version, max_entries, after: after.map(Name::from) }
            }
        }

        /// The reply to a request for the whole table.
        impl From<$table> for $page {
            fn from(table: $table) -> Self {
                Self { total: None, has_more: None, table }
            }
        }

        impl $page {
            pub fn info(&self) -> PageInfo {
                let Self { total, has_more, ref table } = *self;
                let last = table.$entries.keys().next_back().cloned();
                PageInfo { version: table.data_version, entries: table.$entries.len(), last, total, has_more }
            }
        }
    };
}

paged!(GetAllTopics, TopicPage, TopicTable.topic_config_table);
paged!(GetAllGroups, GroupPage, GroupTable.subscription_group_table);

#[cfg(test)]
mod tests {
    use std::ops::Range;
    use std::pin::pin;
    use std::task::{Context, Poll, Waker};

    use super::*;

    const TOTAL: u32 = 2 * PAGE_SIZE + 1;

    /// Reads from a broker that pages as Apache's does, and whose table has this version at each request.
    fn read_from_apache(version_at: impl Fn(i64) -> i64) -> (Vec<Range<u32>>, i64) {
        let mut requests = 0;
        let reading = read_pages(|query| {
            requests += 1;
            let version = DataVersion { counter: version_at(requests), ..DataVersion::default() };
            let start = query.position.filter(|_| query.version == Some(version)).unwrap_or(0);
            let page = start..TOTAL.min(start + query.max_entries.unwrap_or(TOTAL));
            let info = PageInfo { version, entries: page.len(), total: Some(TOTAL), ..PageInfo::default() };
            std::future::ready(Ok((info, page)))
        });
        (finish(reading), requests)
    }

    fn finish<T>(reading: impl Future<Output = Result<T, ()>>) -> T {
        let Poll::Ready(pages) = pin!(reading).poll(&mut Context::from_waker(Waker::noop())) else { panic!() };
        pages.unwrap()
    }

    #[test]
    fn a_last_page_of_one_entry_is_read_too() {
        assert_eq!(read_from_apache(|_| 1), (vec![0..2000, 2000..4000, 4000..4001], 3));
    }

    #[test]
    fn a_change_starts_the_reading_again_and_endless_changes_end_in_the_whole_table() {
        assert_eq!(read_from_apache(|request| request.min(2)), (vec![0..2000, 2000..4000, 4000..4001], 5));
        let (pages, requests) = read_from_apache(|request| request);
        assert_eq!((pages.len(), &pages[0], requests), (1, &(0..TOTAL), 7));
    }

    #[test]
    fn a_total_that_changes_under_one_version_starts_the_reading_again() {
        let mut totals = [2, 1, 1].into_iter();
        let reading = read_pages(|_| {
            let total = totals.next();
            std::future::ready(Ok((PageInfo { entries: 1, total, ..PageInfo::default() }, total)))
        });
        assert_eq!(finish(reading), [Some(1)]);
    }

    #[test]
    fn a_broker_that_does_not_page_or_gets_no_further_is_not_asked_for_ever() {
        let pages = |info: PageInfo| finish(read_pages(|_| std::future::ready(Ok((info.clone(), ()))))).len();
        let page = PageInfo { entries: 1, last: Some("a".into()), ..PageInfo::default() };
        assert_eq!(pages(page.clone()), 1);
        assert_eq!(pages(PageInfo { total: Some(9), ..PageInfo::default() }), 1);
        assert_eq!(pages(PageInfo { total: Some(9), has_more: Some(true), ..page }), 1);
    }
}
