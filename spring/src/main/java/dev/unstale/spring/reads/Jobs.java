package dev.unstale.spring.reads;

import java.util.List;

/** Recognizes work that a clock or a message has set off, and so no loader has asked for. */
final class Jobs {
  /** How the names of the classes that run such work begin. */
  private static final List<String> RUNNERS =
      List.of(
          "java.util.TimerThread",
          "org.quartz.core.JobRunShell",
          "org.springframework.scheduling.support.ScheduledMethodRunnable",
          "org.springframework.amqp.rabbit.listener.",
          "org.springframework.data.redis.listener.",
          "org.springframework.jms.listener.",
          "org.springframework.kafka.listener.",
          "org.springframework.pulsar.listener.");

  private Jobs() {}

  /** It walks this thread's stack, which is slow. */
  static boolean isRunningOne() {
    return StackWalker.getInstance().walk(frames -> frames.anyMatch(Jobs::isRunner));
  }

  private static boolean isRunner(StackWalker.StackFrame frame) {
    String type = frame.getClassName();
    // An executor runs a periodic task with this method, and any other task with run().
    return type.equals("java.util.concurrent.FutureTask")
        ? frame.getMethodName().equals("runAndReset")
        : RUNNERS.stream().anyMatch(type::startsWith);
  }
}
