/** What each consumer is given, as xtask/src/bench/peers/consumers.rs describes. */
record Arguments(int mysqlPort, int redisPort, String logFile, long logOffset, boolean forLatency) {
  static final String HOST = "127.0.0.1";
  static final String USER = "peer";
  static final String PASSWORD = "demo-password";

  static Arguments parse(String[] args) {
    return new Arguments(
        Integer.parseInt(args[0]),
        Integer.parseInt(args[1]),
        args[2],
        Long.parseLong(args[3]),
        args[4].equals("latency"));
  }
}
