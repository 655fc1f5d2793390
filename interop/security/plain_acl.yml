# The accounts of the security suite. Each secret key is its access key and "-secret".
globalWhiteRemoteAddresses:
  - 198.51.100.*
accounts:
  - accessKey: operator
    secretKey: operator-secret
    admin: true
  - accessKey: application
    secretKey: application-secret
    admin: false
    defaultTopicPerm: PUB|SUB
    defaultGroupPerm: SUB
  - accessKey: limited
    secretKey: limited-secret
    whiteRemoteAddress:
    admin: false
    defaultTopicPerm: DENY
    defaultGroupPerm: DENY
    topicPerms:
      - inbound-4=SUB
      - inbound-5=SUB
      - outbound-4=PUB
      - outbound-5=PUB
      - outbound-go=PUB
    groupPerms:
      - limited-group=SUB
