observers:
  - name: trades
    kind: websocket
    items: [c0usdt@trade, c1usdt@trade, c2usdt@trade]
    per_observer: 200
    standby: true
    batch: true
    params:
      url: ws://127.0.0.1:8766/ws
      subscribe: {method: SUBSCRIBE, params: ["${item}"], id: 1}
      unsubscribe: {method: UNSUBSCRIBE, params: ["${item}"], id: 2}
      ignore: {result: null}
      id: [s, t]
      topic: trade
