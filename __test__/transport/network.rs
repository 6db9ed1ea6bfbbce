use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use futures::future::join;
use redis::Value;
use redis_sliding_window_limiter_rs::model::error::Code;
use redis_sliding_window_limiter_rs::store::redis::transport::Transport;
use redis_sliding_window_limiter_rs::store::redis::transport::relay::Relay;
use tokio::time::{sleep, timeout};

use crate::harness::{run, until, with_server};

const LONG_SILENCE: Duration = Duration::from_millis(450);

async fn connection_id(network: &Rc<dyn Transport>) -> Value {
    run(network, "CLIENT ID").await.unwrap()
}

#[test]
fn dropping_a_network_closes_its_sockets_and_ends_its_polling() {
    with_server(async |mut server| {
        let networks = ["HERE", "redis+cluster://HERE", "redis+sentinel://HERE/name"];
        let networks = networks.map(|url| server.open(url));
        for network in &networks {
            let _ = run(network, "PING").await;
            network.clone().suspect("key");
        }
        assert_eq!(server.stat("connected_clients"), 4);
        drop(networks);
        until(|| server.stat("connected_clients") == 1).await;
        sleep(LONG_SILENCE).await;
        assert_eq!(server.stat("total_connections_received"), 4);
    });
}

#[test]
fn suspicion_leaves_a_connection_that_owes_nothing() {
    with_server(async |mut server| {
        let network = server.open("HERE");
        let before = connection_id(&network).await;
        // The caller gives up, and the reply comes later.
        assert!(timeout(Duration::from_millis(20), run(&network, "BLPOP a 0")).await.is_err());
        until(|| server.stat("blocked_clients") == 1).await;
        server.admin::<()>("RPUSH a b");
        sleep(LONG_SILENCE).await;
        network.clone().suspect("key");
        assert_eq!(connection_id(&network).await, before);
    });
}

#[test]
fn a_silent_connection_is_replaced_once_and_its_calls_go_on() {
    with_server(async |mut server| {
        let network = server.open("HERE");
        let before = connection_id(&network).await;
        let (stuck, after) = join(run(&network, "BLPOP a 0"), async {
            sleep(LONG_SILENCE).await;
            (0..1000).for_each(|_| network.clone().suspect("key"));
            let after = connection_id(&network).await;
            server.admin::<()>("RPUSH a b");
            after
        })
        .await;
        assert_eq!(redis::from_redis_value::<[String; 2]>(stuck.unwrap()).unwrap(), ["a", "b"]);
        assert_ne!(after, before);
        assert_eq!(server.stat("total_connections_received"), 3);
    });
}

#[cfg(unix)]
#[test]
fn a_frozen_server_collects_few_sockets() {
    with_server(async |mut server| {
        let network = server.open("HERE");
        server.signal("STOP");
        let probing = async {
            loop {
                let prober = network.clone();
                server.spawner.spawn(async move { drop(run(&prober, "PING").await) });
                sleep(Duration::from_millis(5)).await;
                network.clone().suspect("key");
            }
        };
        let _ = timeout(Duration::from_millis(2500), probing).await;
        server.signal("CONT");
        run(&network, "PING").await.unwrap();
        // The administrator's, the first, and those after 0.4 and 1.2 s.
        assert!((3..=4).contains(&server.stat("total_connections_received")));
    });
}

#[test]
fn a_demotion_that_many_report_costs_one_connection() {
    with_server(async |mut server| {
        let network = server.open("HERE");
        let before = connection_id(&network).await;
        (0..1000).for_each(|_| network.clone().demoted("key"));
        assert_ne!(connection_id(&network).await, before);
        assert_eq!(server.stat("total_connections_received"), 3);
    });
}

#[test]
fn a_lacking_permission_keeps_the_connection_and_a_lacking_login_does_not() {
    with_server(async |mut server| {
        server.admin::<()>("ACL SETUSER app on >secret +client +select");
        let network = server.open("redis://app:secret@HERE/3");
        let before = connection_id(&network).await;
        assert_eq!(run(&network, "GET a").await.unwrap_err().error.code, Code::Auth);
        assert_eq!((connection_id(&network).await, network.logins()), (before, 1));

        server.admin::<()>("CONFIG SET requirepass secret");
        let stranger = server.open("HERE");
        assert_eq!(run(&stranger, "GET a").await.unwrap_err().error.code, Code::Auth);
        until(|| server.stat("connected_clients") == 2).await;
        assert_eq!(stranger.logins(), 0);
    });
}

#[test]
fn a_failed_login_is_a_known_state_and_leaves_no_doubt() {
    with_server(async |server| {
        let failure = run(&server.open("HERE/99"), "PING").await.unwrap_err();
        assert_eq!((failure.known, failure.in_doubt), (true, false));
    });
}

#[test]
fn the_listener_hears_of_the_current_connection_alone() {
    with_server(async |mut server| {
        let (network, heard) = (server.open("HERE"), Rc::new(RefCell::new(Vec::new())));
        let log = heard.clone();
        network.on_disconnect(Box::new(move |node| log.borrow_mut().push(node.clone())));
        run(&network, "PING").await.unwrap();
        network.clone().demoted("key");
        run(&network, "PING").await.unwrap();
        until(|| server.stat("connected_clients") == 2).await;
        assert!(heard.borrow().is_empty());

        server.admin::<()>("CLIENT KILL TYPE normal");
        until(|| !heard.borrow().is_empty()).await;
        run(&network, "PING").await.unwrap();
        assert_eq!(*heard.borrow(), [network.node_of("key")]);
    });
}

#[test]
fn the_eviction_policy_is_read_once_on_a_connection_of_its_own() {
    with_server(async |mut server| {
        server.admin::<()>("CONFIG SET maxmemory-policy volatile-lru");
        let network = server.open("HERE");
        run(&network, "PING").await.unwrap();
        for _ in 0..3 {
            assert_eq!(network.clone().eviction_policy("key").await.unwrap(), "volatile-lru");
        }
        until(|| server.stat("connected_clients") == 2).await;
        assert_eq!(server.stat("total_connections_received"), 3);

        server.admin::<()>("ACL SETUSER app on >secret +ping");
        assert_eq!(server.open("redis://app:secret@HERE").eviction_policy("key").await, None);
    });
}

#[test]
fn a_users_client_is_asked_for_the_eviction_policy_unless_it_is_a_cluster() {
    with_server(async |mut server| {
        let relay = Relay::new(String::new(), false);
        let (policy, ()) = join(relay.clone().eviction_policy("key"), async {
            let request = relay.take_requests().remove(0);
            relay.reply(request.id, Ok(server.admin(&request.words.join(" "))));
        })
        .await;
        assert_eq!(policy.unwrap(), "noeviction");
        assert_eq!(Relay::new(String::new(), true).eviction_policy("key").await, None);
    });
}

#[test]
fn slots_are_those_of_the_cluster_specification() {
    with_server(async |server| {
        let network = server.open("HERE");
        assert_eq!(network.slot_of("123456789"), 0x31C3);
        for (key, hashed) in [("a{b}{c}", "b"), ("a{{b}}c", "{b"), ("}{123456789}", "123456789")] {
            assert_eq!(network.slot_of(key), network.slot_of(hashed), "{key}");
        }
        assert_eq!(network.slot_of("foo{}{bar}"), 8363);
    });
}
