package dev.unstale.spring.reads;

import java.util.List;
import org.jspecify.annotations.Nullable;

/** An ORM's sessions, which can give a loader rows without running a query. */
public interface Sessions {
  /** For an application with no such ORM. */
  Sessions NONE =
      new Sessions() {
        @Override
        public boolean hasUnflushedWrites() {
          return false;
        }

        @Override
        public void beginLoad(Recording recording, List<@Nullable Object> arguments) {}

        @Override
        public void endLoad(Recording recording) {}
      };

  /** Whether this thread's transaction has changes that MySQL has not been sent yet. */
  boolean hasUnflushedWrites();

  /** Notes what this thread's sessions hold, before a loader runs with these arguments. */
  void beginLoad(Recording recording, List<@Nullable Object> arguments);

  /** Refuses the recording if the loader may have used any of that. */
  void endLoad(Recording recording);
}
