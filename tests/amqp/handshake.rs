//! Opening a connection, and keeping it open.

use amq_protocol::protocol::AMQPClass;
use amq_protocol::protocol::connection::{AMQPMethod, TuneOk};
use lapin::types::AMQPValue;
use tokio::io::AsyncReadExt;

use crate::method;
use crate::support::wire::{HEARTBEAT, usual_tuning};
use crate::support::*;

#[tokio::test]
async fn the_broker_offers_rabbitmqs_capabilities_and_tuning() -> TestResult {
    let broker = Broker::start().await?;
    let start = Wire::connect(broker.url()).await?.greet().await?;
    assert_eq!(start.server_properties.inner()["product"], AMQPValue::LongString("RabbitMQ".into()));
    let capabilities = start.server_properties.inner()["capabilities"].as_field_table().unwrap().inner();
    for name in [
        "publisher_confirms",
        "exchange_exchange_bindings",
        "basic.nack",
        "consumer_cancel_notify",
        "connection.blocked",
        "consumer_priorities",
        "authentication_failure_close",
        "per_consumer_qos",
        "direct_reply_to",
    ] {
        assert_eq!(capabilities.get(name), Some(&AMQPValue::Boolean(true)), "{name}");
    }
    let offer = Wire::connect(broker.url()).await?.tune(usual_tuning()).await?;
    assert_eq!((offer.channel_max, offer.frame_max, offer.heartbeat), (2047, 131_072, 60));
    Ok(())
}

#[tokio::test]
async fn amqplain_logs_in() -> TestResult {
    let broker = Broker::start().await?;
    let mut wire = Wire::connect(broker.url()).await?;
    wire.log_in("AMQPLAIN", b"\x05LOGINS\0\0\0\x05guest\x08PASSWORDS\0\0\0\x05guest").await?;
    assert!(matches!(wire.method().await?, AMQPClass::Connection(AMQPMethod::Tune(_))));
    Ok(())
}

#[tokio::test]
async fn a_wrong_password_is_refused() -> TestResult {
    let broker = Broker::start().await?;
    let mut wire = Wire::connect(broker.url()).await?;
    wire.log_in("PLAIN", b"\0guest\0wrong").await?;
    wire.closed(403, "ACCESS_REFUSED - Login was refused using authentication mechanism PLAIN").await
}

#[tokio::test]
async fn a_missing_virtual_host_is_refused() -> TestResult {
    let broker = Broker::start().await?;
    let mut wire = Wire::connect(broker.url()).await?;
    wire.tune(usual_tuning()).await?;
    wire.write(&method!(0, Connection connection::Open { virtual_host: "nowhere".into() })).await?;
    wire.closed(530, "NOT_ALLOWED - vhost nowhere not found").await
}

#[tokio::test]
async fn another_protocol_is_answered_with_the_amqp_header() -> TestResult {
    let broker = Broker::start().await?;
    let (mut wire, mut answer) = (Wire::connect(broker.url()).await?, [0; 8]);
    wire.write(b"AMQP\0\0\x07\x07").await?;
    within("the answer", wire.socket.read_exact(&mut answer)).await??;
    assert_eq!(&answer[..4], b"AMQP");
    wire.hung_up().await
}

#[tokio::test]
async fn tuning_beyond_the_offer_ends_the_connection() -> TestResult {
    let broker = Broker::start().await?;
    let refused = async |tuning| {
        let mut wire = Wire::connect(broker.url()).await?;
        wire.tune(tuning).await?;
        wire.hung_up().await
    };
    tokio::try_join!(
        refused(TuneOk { channel_max: 2048, ..usual_tuning() }),
        refused(TuneOk { frame_max: 8191, ..usual_tuning() }),
        refused(TuneOk { frame_max: 1 << 20, ..usual_tuning() }),
    )?;
    Ok(())
}

#[tokio::test]
async fn an_idle_connection_gets_heartbeats_and_is_dropped_if_it_sends_none() -> TestResult {
    let broker = Broker::start().await?;
    let mut wire = Wire::open_tuned(broker.url(), TuneOk { heartbeat: 1, ..usual_tuning() }).await?;
    assert_eq!(wire.read().await?.map(|frame| frame.kind), Some(HEARTBEAT));
    wire.hung_up().await
}

#[tokio::test]
async fn a_client_that_never_finishes_the_handshake_is_dropped() -> TestResult {
    let broker = Process::start(&[("handshake_timeout", "1s")]).await?;
    Wire::connect(&broker.url()).await?.hung_up().await
}

#[tokio::test]
async fn the_frame_size_that_older_clients_ask_for_is_accepted() -> TestResult {
    let broker = Process::start(&[]).await?;
    Wire::open_tuned(&broker.url(), TuneOk { frame_max: 4096, ..usual_tuning() }).await.map(drop)
}

#[tokio::test]
async fn a_large_frame_is_refused_until_the_connection_is_tuned() -> TestResult {
    let broker = Process::start(&[]).await?;
    let mut wire = Wire::connect(&broker.url()).await?;
    wire.log_in("PLAIN", &[b'x'; 8192]).await?;
    wire.closed(501, "frame_too_large").await
}

#[tokio::test]
async fn by_default_guest_connects_over_both_ipv4_and_ipv6() -> TestResult {
    let arguments = ["--memory", "--amqp-port", "0", "--http-port", "0"];
    let broker = Process::start_with(|command| _ = command.args(arguments)).await?;
    let has_ipv6 = std::net::TcpListener::bind("[::1]:0").is_ok();
    for host in ["127.0.0.1"].into_iter().chain(has_ipv6.then_some("::1")) {
        let mut wire = Wire::connect(&format!("amqp://127.0.0.1:{}", broker.address().port())).await?;
        wire.socket = tokio::net::TcpStream::connect((host, broker.address().port())).await?;
        wire.tune(usual_tuning()).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_malformed_login_gets_no_answer() -> TestResult {
    let broker = Broker::start().await?;
    let mut wire = Wire::connect(broker.url()).await?;
    wire.log_in("PLAIN", b"").await?;
    assert_eq!(wire.read().await?, None);
    Ok(())
}

#[tokio::test]
async fn a_client_that_closes_gets_to_hang_up_first() -> TestResult {
    let broker = Broker::start().await?;
    let mut wire = Wire::open(broker.url()).await?;
    let asked = std::time::Instant::now();
    wire.call(&method!(0, Connection connection::Close {})).await?;
    wire.hung_up().await?;
    assert!(asked.elapsed().as_secs() >= 2, "the broker hung up after {:?}", asked.elapsed());
    Ok(())
}
