"""The /pcm/v1 API. It translates onto the services of the other apps, and schedules nothing itself."""
