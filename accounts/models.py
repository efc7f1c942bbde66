from django.contrib.auth.models import User
from django.db import models
from django.db.models.functions import Now

from jcs_common.encryption import EncryptedText

DEFAULT_PROJECT = "default"


class Role(models.TextChoices):
    VIEWER = "viewer"
    MEMBER = "member"
    ADMIN = "admin"


class Scope(models.TextChoices):
    FULL = "full"
    READ = "read"
    INFERENCE = "inference"


class Project(models.Model):
    name = models.CharField(unique=True)
    description = models.TextField(blank=True)
    groups = models.JSONField(default=dict, db_default={}, blank=True, help_text="The role that each group gives.")
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return self.name


class Membership(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="memberships")
    user = models.ForeignKey(User, models.CASCADE, related_name="memberships")
    role = models.CharField(choices=Role)
    group = models.CharField(blank=True, default="", db_default="", help_text="The group that gives the role, if any.")
    fallback_role = models.CharField(
        choices=Role, blank=True, default="", db_default="", help_text="Given by hand, and lower than the group's."
    )

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "user"], name="one_role_per_project")]

    def __str__(self) -> str:
        return f"{self.user} in {self.project}"

    @property
    def role_by_hand(self) -> str:
        return self.fallback_role if self.group else self.role


class Identity(models.Model):
    """An account at the single sign-on provider, and the user that it logs in as."""

    issuer = models.CharField()
    subject = models.CharField()
    user = models.ForeignKey(User, models.CASCADE, related_name="identities")
    name = models.CharField(help_text="What the provider calls the account. It identifies nobody.")
    groups = models.JSONField(default=list, blank=True)
    groups_at = models.DateTimeField(null=True, blank=True, help_text="When the provider last listed the groups.")
    used_at = models.DateTimeField(db_default=Now())

    class Meta:
        verbose_name_plural = "identities"
        constraints = [models.UniqueConstraint(fields=["issuer", "subject"], name="identity_at_issuer")]

    def __str__(self) -> str:
        return self.name


class LoginRequest(models.Model):
    """A command line that waits for a user to confirm its code in the console."""

    code = models.CharField(unique=True)
    digest = models.CharField(unique=True, help_text="SHA-256 of the secret that collects the token.")
    name = models.CharField(help_text="The token's.")
    address = models.CharField()
    confirmed_by = models.ForeignKey(User, models.CASCADE, null=True, related_name="+")
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.name


class Token(models.Model):
    user = models.ForeignKey(User, models.CASCADE, related_name="tokens")
    name = models.CharField()
    digest = models.CharField(unique=True, editable=False, help_text="SHA-256 of the token, which is never stored.")
    project = models.ForeignKey(
        Project,
        models.SET_NULL,
        null=True,
        blank=True,
        related_name="+",
        help_text="Used when a request names none.",
    )
    only_project = models.BooleanField(
        default=False, db_default=False, help_text="It works only in its project, without an operator's rights."
    )
    scope = models.CharField(
        choices=Scope,
        default=Scope.FULL,
        db_default=Scope.FULL,
        help_text="Read allows only the REST API's GETs, and inference only the gateway.",
    )
    made_with = models.ForeignKey("self", models.SET_NULL, null=True, blank=True, related_name="+")
    is_portal = models.BooleanField("portal", default=False, help_text="It may act for other users, with JCS-Act-As.")
    created_at = models.DateTimeField(auto_now_add=True)
    expires_at = models.DateTimeField(null=True, blank=True)
    last_used_at = models.DateTimeField(null=True, blank=True, help_text="To within a minute.")
    revoked_at = models.DateTimeField(null=True, blank=True)

    def __str__(self) -> str:
        return f"{self.name} ({self.user})"

    @property
    def is_operators(self) -> bool:
        """Whether it carries an operator's rights."""
        return self.user.is_superuser and not self.only_project


class Secret(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="secrets", db_index=False)
    name = models.CharField()
    encrypted_value = EncryptedText(editable=False)
    updated_by = models.CharField()
    created_at = models.DateTimeField(auto_now_add=True)
    updated_at = models.DateTimeField(auto_now=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="secret_name_in_project")]

    def __str__(self) -> str:
        return self.name


class RetiredSecret(models.Model):
    """A value that has been replaced or deleted. It is kept while a job that was given it could still print it."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="+")
    name = models.CharField()
    encrypted_value = EncryptedText(editable=False)
    retired_at = models.DateTimeField(db_default=Now())

    def __str__(self) -> str:
        return self.name


class SiteLink(models.Model):
    """A link that lets one browser into an app or a service. Using it deletes it."""

    digest = models.CharField(primary_key=True, help_text="SHA-256 of the link's code, which is never stored.")
    site = models.CharField(help_text="The first label of the host name.")
    user = models.ForeignKey(User, models.CASCADE, related_name="+")
    project = models.ForeignKey(Project, models.CASCADE, related_name="+")
    token = models.ForeignKey(Token, models.CASCADE, null=True, related_name="+", help_text="Null from the console.")
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.site
