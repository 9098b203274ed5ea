# Paste this at https://api.slack.com/apps > Create New App > From a manifest. See docs/slack.md.
display_information:
  name: AOI
  description: Diagnoses Kubernetes alerts in their thread, and fixes them once you approve.
  background_color: "#1f2933"
features:
  app_home:
    home_tab_enabled: true
    messages_tab_enabled: false
  bot_user:
    display_name: aoi
    always_online: false
  shortcuts:
    - name: Diagnose with AOI
      type: message
      callback_id: diagnose_message
      description: Open an incident from this message
  slash_commands:
    - command: /aoi
      description: Diagnose a workload, or look at incidents
      usage_hint: diagnose [TARGET] [-n NS] | status | history | mute | report | help
      should_escape: false
oauth_config:
  scopes:
    bot:
      - app_mentions:read # follow-up questions and plain-words reports
      - channels:history # alert posts in public channels
      - channels:join # joining the public channels named in the settings
      - channels:read # whether a public channel is shared with another organisation
      - chat:write
      - commands
      - files:write # long evidence and plots
      - groups:history # alert posts in private channels
      - groups:read # whether a private channel is shared with another organisation
      - reactions:read # approvals
      - reactions:write # the two reactions on a proposal
      - usergroups:read # approvers that are given as a user group
settings:
  event_subscriptions:
    bot_events:
      - app_home_opened
      - app_mention
      - message.channels
      - message.groups
      - reaction_added
      - reaction_removed
  interactivity:
    is_enabled: true
  org_deploy_enabled: false
  socket_mode_enabled: true
  token_rotation_enabled: false
