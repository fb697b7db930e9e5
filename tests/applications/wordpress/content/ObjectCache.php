<?php

namespace Blog;

use Redis;

/**
 * A cache in Redis under the keys `wp:GROUP:KEY`, with a local copy of all that the request has seen.
 */
final class ObjectCache
{
    /** @var array<string, string> Encoded values, by their keys in Redis. */
    private array $local = [];

    /** @var string[] The groups that are never stored in Redis. */
    private array $localGroups = [];

    public function __construct(private ?Redis $redis)
    {
    }

    public function keepLocal(array $groups): void
    {
        array_push($this->localGroups, ...$groups);
    }

    public function get($key, $group, bool $force, &$found): mixed
    {
        $name = self::name($key, $group);
        if ($this->isShared($group) && ($force || !isset($this->local[$name]))) {
            $this->remember($name, $this->redis->get($name));
        }
        $found = isset($this->local[$name]);
        return $this->recall($name);
    }

    public function getMany(array $keys, $group, bool $force): array
    {
        $names = array_combine($keys, array_map(fn ($key) => self::name($key, $group), $keys));
        $wanted = array_values(array_filter($names, fn ($name) => $force || !isset($this->local[$name])));
        if ($wanted && $this->isShared($group)) {
            array_map($this->remember(...), $wanted, $this->redis->mget($wanted));
        }
        return array_map($this->recall(...), $names);
    }

    /** Says for each key whether it was stored. `$condition` is `nx` or `xx`, as in Redis's SET. */
    public function store(array $values, $group, int $seconds, ?string $condition = null): array
    {
        $stored = array_fill_keys(array_keys($values), false);
        if ($condition === 'nx') {
            $isNew = fn ($key) => !isset($this->local[self::name($key, $group)]);
            $values = array_filter($values, $isNew, ARRAY_FILTER_USE_KEY);
        }
        $values = array_map(fn ($value) => is_int($value) ? (string) $value : serialize($value), $values);
        $replies = array_fill(0, count($values), true);
        if ($values && $this->isShared($group)) {
            $pipeline = $this->redis->pipeline();
            foreach ($values as $key => $value) {
                $pipeline->set(self::name($key, $group), $value, array_filter([$condition, 'ex' => $seconds]));
            }
            $replies = $pipeline->exec();
        }
        foreach (array_keys($values) as $index => $key) {
            if ($replies[$index]) {
                $stored[$key] = true;
                $this->local[self::name($key, $group)] = $values[$key];
            }
        }
        return $stored;
    }

    public function increase($key, $group, int $step): int|false
    {
        $name = self::name($key, $group);
        $count = $this->isShared($group) ? $this->redis->incrBy($name, $step) : (int) $this->recall($name) + $step;
        $this->local[$name] = (string) $count;
        return $count;
    }

    public function delete($key, $group): bool
    {
        $name = self::name($key, $group);
        $existed = $this->isShared($group) ? $this->redis->del($name) > 0 : isset($this->local[$name]);
        unset($this->local[$name]);
        return $existed;
    }

    public function flush(): bool
    {
        $this->redis?->flushDB();
        return $this->flushLocal();
    }

    public function flushLocal(): bool
    {
        $this->local = [];
        return true;
    }

    private static function name($key, $group): string
    {
        return 'wp:' . ($group ?: 'default') . ":$key";
    }

    private function isShared($group): bool
    {
        return $this->redis && !in_array($group, $this->localGroups, true);
    }

    private function remember(string $name, string|false $encoded): void
    {
        $this->local[$name] = $encoded === false ? null : $encoded;
    }

    private function recall(string $name): mixed
    {
        $encoded = $this->local[$name] ?? null;
        return $encoded === null ? false : (is_numeric($encoded) ? (int) $encoded : unserialize($encoded));
    }
}
