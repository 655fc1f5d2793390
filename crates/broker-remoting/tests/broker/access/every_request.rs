//! Every request, from everybody.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use sprocket_protocol::{Status, requests};

use super::{Site, Visitor};
use crate::client::{Raw, Sent};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Port {
    Broker,
    NameServer,
    Controller,
    Client,
}

/// Who is let in. An account must also have rights to whatever a `$` stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Who {
    Anybody,
    Accounts,
    AccountsAndNodes,
    Admins,
    AdminsAndNodes,
    Nodes,
}

/// What the connections have to show, beside their keys.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Standing {
    Nothing,
    WrongSecret,
    RightSecret,
    ListedAddress,
}

use Port::*;
use Standing::*;
use Who::*;

const SECRET: &str = "0123456789abcdef";
const TOPIC_AND_GROUP: &str = "topic=$topic consumerGroup=$group group=$group queueId=0 commitOffset=0";
const REGISTRATION: &str = "brokerName=x brokerAddr=127.0.0.1:1 clusterName=x brokerId=0 topic=x";
const POP: &str = "maxMsgNums=1 invisibleTime=1 pollTime=0 initMode=0 offset=0 extraInfo=x";
const SHORT_SEND: &str = "e=0 g=1 i=REPLY_TO_CLIENT\u{1}nobody";

/// Codes, then their fields as `name=value` in any number of pieces, and then the body.
type Row = (Port, Who, &'static [i32], &'static [&'static str], &'static str);

#[rustfmt::skip]
const TABLE: &[Row] = &[
    (Broker, Accounts, &[10, 310, 320], &[SHORT_SEND, "b=$topic"], "body"),
    (Broker, Accounts, &[324, 325], &[SHORT_SEND, "b=$replies"], "body"),
    (Broker, Accounts, &[10, 310], &["topic=$topic queueId=0 bornTimestamp=1"], "body"),
    // Of two spellings, the last is the one that is acted on.
    (Broker, Accounts, &[10, 310], &[SHORT_SEND, "b=ours topic=$topic"], "body"),
    (Broker, Accounts, &[10, 310], &[SHORT_SEND, "topic=ours b=$topic"], "body"),
    (Broker, Accounts, &[310], &[SHORT_SEND, "a=we b=%RETRY%$group"], "body"),
    (Broker, Accounts, &[36], &["group=$group offset=$record delayLevel=0 originTopic=ours"], ""),
    (Broker, Accounts, &[37], &["producerGroup=producers $half commitOrRollback=8 topic=ours"], ""),
    (Broker, Accounts, &[370], &["topic=$topic recallHandle=x"], ""),
    (Broker, Accounts, &[90020, 90021, 90022, 90023], &["group=$failing"], "{}"),
    (Broker, Accounts, &[90024], &[], r#"{"topic":"$topic"}"#),
    (Broker, Accounts, &[90025, 90026], &["commit=true"], "{}"),
    (Broker, Accounts, &[11, 361], &[TOPIC_AND_GROUP, "queueOffset=0 maxMsgNums=1 sysFlag=4"], ""),
    (Broker, Accounts, &[11], &["consumerGroup=we topic=%RETRY%$group queueId=0 queueOffset=0 maxMsgNums=1 sysFlag=4"], ""),
    (Broker, Accounts, &[12], &["topic=$topic key=k maxNum=1 beginTimestamp=0 endTimestamp=1 _UNIQUE_KEY_QUERY=true"], ""),
    (Broker, Accounts, &[33], &["offset=$record topic=ours"], ""),
    (Broker, Accounts, &[14, 15, 208, 222, 223, 303, 345], &[TOPIC_AND_GROUP], ""),
    (Broker, Accounts, &[208], &["consumerGroup=we topic=ours topicList=ours;$topic"], ""),
    (Broker, Accounts, &[321], &[TOPIC_AND_GROUP, "index=0 count=1"], ""),
    (Broker, Accounts, &[29, 30, 31, 32, 202, 300, 351], &["topic=$topic queueId=0 timestamp=0"], ""),
    (Broker, Accounts, &[35, 38, 203, 307, 343, 352], &["consumerGroup=$group group=$group clientID=x clientId=x"], ""),
    (Broker, Accounts, &[34], &[], r#"{"clientID":"c","consumerDataSet":[{"groupName":"we"},
        {"groupName":"$group","subscriptionDataSet":[{"topic":"ours"},{"topic":"$topic"}]}]}"#),
    (Broker, Accounts, &[41, 42], &[], r#"{"consumerGroup":"$group","mqSet":[{"topic":"ours"},{"topic":"$topic"}]}"#),
    (Broker, Accounts, &[46], &[], r#"{"group":"$group","subscriptionData":{"topic":"$topic"}}"#),
    (Broker, Accounts, &[400], &[], r#"{"consumerGroup":"$group","topic":"$topic"}"#),
    (Broker, Accounts, &[200_050, 200_052, 200_054, 200_055, 90005], &[TOPIC_AND_GROUP, POP], ""),
    (Broker, Accounts, &[200_051, 200_053], &[TOPIC_AND_GROUP, POP], ""),
    (Broker, Accounts, &[200_051, 200_053], &["consumerGroup=we topic=%RETRY%we_$topic queueId=0", POP], ""),
    (Broker, Accounts, &[200_151], &[], r#"{"acks":[{"c":"we","t":"ours","r":"0"},{"c":"$group","t":"$topic","r":"1"}]}"#),
    (Broker, AccountsAndNodes, &[28, 305, 907], &[], ""),
    (Broker, AdminsAndNodes, &[21, 43, 45, 60, 61, 201, 402, 90001, 90002], &[], "{}"),
    (Broker, Admins, &[17, 215], &["topic=scratch readQueueNums=1 writeQueueNums=1 perm=6"], ""),
    (Broker, Admins, &[18, 200, 225, 207], &["groupName=scratch"], r#"{"groupName":"scratch"}"#),
    (Broker, Admins, &[5002, 5003], &[], r#"{"topicList":["scratch"],"groupNameList":["scratch"]}"#),
    (Broker, Admins, &[204, 308, 353], &["topic=ours group=we compareGroup=we producerGroup=we"], ""),
    (Broker, Admins, &[309, 323], &["consumerGroup=we clientId=x msgId=x"], ""),
    (Broker, Admins, &[314], &["srcGroup=we destGroup=we"], ""),
    (Broker, Admins, &[315], &["statsName=TOPIC_PUT_NUMS statsKey=ours"], ""),
    (Broker, Admins, &[401], &[], r#"{"consumerGroup":"we","topic":"ours"}"#),
    (Broker, Admins, &[90030, 90031, 90032, 90033, 90034], &["drain=false brokerId=1"], "{}"),
    (Broker, Admins, &[25, 26, 306, 316, 317, 328, 329, 90003, 90014, 90040], &[], ""),
    (Broker, AccountsAndNodes, &[90010, 90011], &[], "{}"),
    (Broker, Accounts, &[90012], &[], r#"{"names":["ours","$topic"]}"#),
    (Broker, Accounts, &[90013], &[], r#"{"names":["we","$group"]}"#),
    (Broker, Accounts, &[90015], &["topic=$topic"], ""),
    (Broker, Accounts, &[90015], &["group=$group"], ""),
    (Broker, Accounts, &[90016], &[], r#"{"topic":"$topic"}"#),
    (Broker, Admins, &[50, 51, 52, 53], &["accessKey=scratch secretKey=scratch-key globalWhiteAddrs=192.0.2.1"], ""),

    (NameServer, Anybody, &[105, 106], &["topic=theirs"], ""),
    (NameServer, AccountsAndNodes, &[101, 206, 219, 224, 304, 311, 312, 313], &["cluster=x namespace=x key=x"], ""),
    (NameServer, Admins, &[100, 102, 205, 216, 318, 319, 327, 90040],
        &["namespace=x key=x value=x brokerName=x topic=x"], ""),
    (NameServer, Nodes, &[103, 104, 217, 322, 901, 904], &[REGISTRATION], r#"{"topicConfigSerializeWrapper":{}}"#),
    (NameServer, Nodes, &[90300], &[REGISTRATION, "haServerAddr=x:1"], r#"{"base":{},"dataVersion":{},"put":{},"deleted":[]}"#),
    (NameServer, Nodes, &[90301], &["first=true"], r#"{"topics":{}}"#),

    (Client, Admins, &[39, 40, 220, 221, 326], &[], ""),
    (Controller, AdminsAndNodes, &[90101, 90102, 90103, 90104], &[], "{}"),
    (Controller, Nodes, &[90100, 90110], &[], "{}"),
];

/// What each `$` stands for: first what the limited account may touch, then what it may not.
struct Subjects(Vec<(&'static str, [String; 2])>);

impl Subjects {
    async fn create(site: &Site) -> Self {
        let mut operator = site.visitor("operator").await;
        let records = [operator.send("ours", &[]).await, operator.send("theirs", &[]).await];
        let half = [("TRAN_MSG", "true")];
        let halves = [operator.send("ours", &half).await, operator.send("theirs", &half).await];
        let fields =
            |half: Sent| format!("tranStateTableOffset={} commitLogOffset={}", half.queue_offset.0, half.log_offset.0);
        Self(vec![
            ("$topic", ["ours", "theirs"].map(Into::into)),
            // The limited account may send to "ours", but that is no right to reply.
            ("$replies", ["our_REPLY_TOPIC", "ours"].map(Into::into)),
            ("$group", ["we", "they"].map(Into::into)),
            // The right to join a group is no right to its dead letters.
            ("$failing", ["failing", "we"].map(Into::into)),
            ("$record", records.map(|record| record.log_offset.0.to_string())),
            ("$half", halves.map(fields)),
        ])
    }

    fn fill_in(&self, fields: &str, body: &str, forbidden: Option<&str>) -> Raw {
        let fill = |text: &str| {
            self.0.iter().fold(text.to_owned(), |text, (mark, values)| {
                text.replace(mark, &values[usize::from(forbidden == Some(mark))])
            })
        };
        Raw { fields: fill(fields), body: fill(body) }
    }
}

async fn expect(visitor: &mut Visitor, code: i32, request: &Raw, is_served: bool, is_let_in: bool) {
    let reply = visitor.exchange(code, request).await;
    let (status, remark) = (reply.header.status(), reply.header.remark());
    let is_as_expected = match is_let_in {
        false => status == Status::NO_PERMISSION && reply.body.is_empty(),
        true if !is_served => status == Status::REQUEST_CODE_NOT_SUPPORTED,
        // The handler may have its own objections, but it must have been reached, and have understood the request.
        true => {
            !matches!(status, Status::NO_PERMISSION | Status::REQUEST_CODE_NOT_SUPPORTED)
                && !remark.starts_with("the header")
                && !remark.starts_with("the body is malformed")
        }
    };
    assert!(is_as_expected, "{code} {request:?} from {:?}: {status:?} {remark}", visitor.credentials);
}

async fn run_table(standing: Standing) {
    let cluster = match standing {
        ListedAddress => "clusterAllowedAddresses=127.0.0.1".into(),
        _ => format!("clusterSecret={SECRET}"),
    };
    let (site, is_node) = (Site::start(&cluster, "").await, matches!(standing, RightSecret | ListedAddress));
    let (subjects, main) = (Subjects::create(&site).await, site.broker.address());
    let vip = SocketAddr::new(main.ip(), main.port() - 2);
    let (name_server, controller) = (site.name_server.address(), site.name_server.controller_address().unwrap());
    for (port, address) in [(Broker, main), (Broker, vip), (NameServer, name_server), (Controller, controller)] {
        let visitor = async |keys| {
            let mut visitor = Visitor::new(address, keys).await;
            match standing {
                WrongSecret => assert_eq!(visitor.prove("another secret").await, Status::NO_PERMISSION),
                RightSecret => assert_eq!(visitor.prove(SECRET).await, Status::SUCCESS),
                Nothing | ListedAddress => {}
            }
            visitor
        };
        let mut outsiders = Vec::new();
        for keys in [None, Some(("operator", "limited-key")), Some(("nobody", "limited-key"))] {
            outsiders.push(visitor(keys).await);
        }
        let mut limited = visitor(Some(("limited", "limited-key"))).await;
        let mut admin = visitor(Some(("operator", "operator-key"))).await;

        // Other servers' codes are sent too, so none can be served where the table does not say so.
        for &(_, who, codes, fields, body) in TABLE {
            let fields = fields.join(" ");
            let allowed = subjects.fill_in(&fields, body, None);
            let is_open = who == Anybody || is_node && matches!(who, Nodes | AdminsAndNodes | AccountsAndNodes);
            for &code in codes {
                let is_served = TABLE.iter().any(|(server, _, codes, ..)| *server == port && codes.contains(&code));
                for outsider in &mut outsiders {
                    expect(outsider, code, &allowed, is_served, is_open).await;
                }
                for (mark, _) in
                    subjects.0.iter().filter(|(mark, _)| is_served && (fields.contains(mark) || body.contains(mark)))
                {
                    expect(&mut limited, code, &subjects.fill_in(&fields, body, Some(mark)), is_served, false).await;
                }
                let is_for_accounts = matches!(who, Accounts | AccountsAndNodes);
                expect(&mut limited, code, &allowed, is_served, is_open || is_for_accounts).await;
                expect(&mut admin, code, &allowed, is_served, is_open || who != Nodes).await;
            }
        }
    }
}

#[tokio::test]
async fn each_request_lets_in_those_whom_the_table_names_and_nobody_else() {
    // The gate lets no undeclared code through, so these are all that can be served.
    let declared: BTreeSet<_> = (-1000..300_000).filter(|code| requests::needs(*code).is_some()).collect();
    let listed: BTreeSet<_> = TABLE.iter().flat_map(|(_, _, codes, ..)| codes.iter().copied()).collect();
    assert_eq!(Vec::from_iter(declared.symmetric_difference(&listed)), [&0; 0], "codes to add or remove");
    for standing in [Nothing, WrongSecret, RightSecret, ListedAddress] {
        run_table(standing).await;
    }
}

#[tokio::test]
async fn a_request_that_is_not_served_still_names_the_missing_feature() {
    let reply = Site::start("", "").await.visitor("limited").await.exchange(200_070, &()).await;
    assert!(reply.header.remark().contains("lite topics"), "{}", reply.header.remark());
}
